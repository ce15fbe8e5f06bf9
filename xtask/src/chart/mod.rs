//! Applies the Helm chart to a real API server, and runs the binary as the chart would, under its service account.

mod advisor;
mod fleet;
mod gpu_hpn;
mod release;
mod steps;
mod values;

use anyhow::ensure;

use self::release::Release;

pub fn check() -> anyhow::Result<()> {
    let release = Release::prepare()?;
    release.run("helm lint --strict deploy/helm/saihai")?;
    steps::without_a_configuration(&release)?;
    steps::with_the_clusters_configuration(&release)?;
    values::rename_profiles(&release)?;
    values::reach_the_pod(&release)?;
    values::choose_the_alerts(&release)?;
    values::of_the_first_release_still_work(&release)?;
    fleet::check(&release)?;
    advisor::check(&release)?;
    gpu_hpn::check(&release)?;

    release.uninstall()?;
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/resourcepolicies.saihai.dev";
    ensure!(release.plane.client().find(definition).is_some(), "uninstalling removed a definition");
    println!("the chart works");
    Ok(())
}
