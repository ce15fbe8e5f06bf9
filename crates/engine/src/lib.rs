//! Decides where pods go: cluster index, plugins, profiles, queue and preemption.
