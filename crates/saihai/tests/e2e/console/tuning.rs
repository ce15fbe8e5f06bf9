//! Tune's download is what its screen shows.

use super::*;

const TWO_PROFILES: &str = "apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
- {schedulerName: batch, percentageOfNodesToScore: 37}
";

#[test]
fn the_tuned_configuration_gives_what_its_preview_showed_and_keeps_the_rest() {
    let small = |index: usize| node(&format!("small-{index}")).cpu("2").zone(["zone-a", "zone-b", "zone-c"][index % 3]);
    let more = file_of((1..=6).map(|index| small(index).label("pool", "small").build()));
    let mut config = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    config.write_all(TWO_PROFILES.as_bytes()).unwrap();
    let input = ["-f", "examples/shop", "-f", more.path().to_str().unwrap()];
    let mut visit = Visit::start(&[&input[..], &["--config", config.path().to_str().unwrap()]].concat());
    visit.press("nav [href='#/tune']").see("Nodes used");
    visit.set("Strategy", "MostAllocated").set("NodeResourcesFit", "50").set("Zone recommendation", true);

    visit.set("ImageLocality", "-1").see("the weight of ImageLocality");
    assert_eq!(visit.count("[download]"), 0);
    let edit =
        "(e => (e.value = 0, e.dispatchEvent(new Event('input'))))(document.querySelector('[name=ImageLocality]'))";
    visit.set("ImageLocality", "2").see("Download");
    assert_eq!(visit.browser.evaluate(&format!("{edit}, document.querySelectorAll('[download]').length")), 0);

    visit.set("Profile", "batch").set("TaintToleration", "7").set("Profile", "default-scheduler");
    visit.press("nav [href='#/pods']").see("All pods");
    let text = visit.back().inspect("Nodes used", "tune");
    let row = text.lines().skip_while(|line| !line.starts_with("Nodes used"));
    let used = Vec::from_iter(row.filter_map(|cell| cell.trim().parse::<u64>().ok()));
    assert!(used[1] < used[0], "packing uses fewer nodes: {text}");

    let path = visit.press("[download]").browser.wait_for_download("scheduler.yaml");
    let (file, path) = (std::fs::read_to_string(&path).unwrap(), path.to_str().unwrap());
    let parts = ["MostAllocated", "weight: 50", "weight: 7", "ZoneRecommendation", "percentageOfNodesToScore: 37"];
    assert!(parts.iter().all(|part| file.contains(part)), "{file}");
    saihai(&["config", "check", path]).success();
    let simulation = saihai(&[&["simulate", "--afresh", "--config", path, "-o", "json"], &input[..]].concat()).json();
    assert_eq!(simulation["summary"]["nodesUsed"], used[1]);
}
