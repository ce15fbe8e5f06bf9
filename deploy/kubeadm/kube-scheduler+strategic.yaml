# Give this folder to `kubeadm init`, `join` and `upgrade` with --patches.
spec:
  containers:
    - name: kube-scheduler
      image: example.com/saihai:0.1.0
