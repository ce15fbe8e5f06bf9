//! ImageLocality: prefers nodes that have the pod's images, the more so the larger and the more widespread they are.
//!
//! Must equal `imagelocality/image_locality.go`.

use foldhash::HashMap;

use super::prelude::*;
use crate::node_set::NodeList;

pub const REGISTRATION: Registration =
    Registration::upstream("ImageLocality", &[Point::Score], plain::<ImageLocality>).with_default_weight(1);

/// A sum of sizes up to the first scores 0; the second, for each container, scores full marks.
const NEGLIGIBLE_BYTES: i64 = 23 << 20;
const HUGE_BYTES: i64 = 1000 << 20;

#[derive(Default)]
struct ImageLocality;

/// For each image name, the size that its first node reported and the nodes that have it.
#[derive(Default)]
struct Images(HashMap<Text, (i64, NodeList)>);

impl Index for Images {
    fn node(&mut self, id: NodeId, node: &Node, direction: Direction) {
        for (image, name) in node.images.iter().flat_map(|image| image.names.iter().map(move |name| (image, name))) {
            let (_, nodes) = self.0.entry(name.clone()).or_insert((image.size_bytes, NodeList::default()));
            match direction {
                Direction::Added => nodes.insert(id),
                Direction::Removed => nodes.remove(id),
            }
            if nodes.is_empty() {
                self.0.remove(name);
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct HasImage(Text);

impl Measure for HasImage {
    fn of(&self, node: &Node) -> u32 {
        node.images.iter().any(|image| image.names.contains(&self.0)).into()
    }

    fn outline(&self, cluster: &mut Cluster) -> Option<Outline> {
        Some(NodeSet::from_iter(cluster.index::<Images>().0.get(&self.0).map(|(_, nodes)| nodes)).into())
    }
}

fn with_tag(image: &Text) -> Text {
    if image.rfind(':') > image.rfind('/') { image.clone() } else { smol_str::format_smolstr!("{image}:latest") }
}

impl Plugin for ImageLocality {
    fn sign(&self, _: &Pod, _: &Cluster, _: &mut Signature) {}

    fn pre_score(&self, pod: &Resident, cluster: &mut Cluster, rules: &mut Rules) -> Result<(), PluginError> {
        if cluster.index_mut::<Images>().0.is_empty() {
            return Ok(());
        }
        let (spec, release) = (&pod.pod.spec, cluster.features().release);
        let volumes = spec.volumes.iter().filter(|_| release >= Release::V1_36);
        let of_volumes = volumes.filter_map(|volume| Some(&volume.image.as_ref()?.reference));
        // Kubernetes 1.36 adds the images of volumes to the sum, but not to its upper bound.
        let more = if release >= Release::V1_37 { of_volumes.clone().count() } else { 0 };
        let max_bytes = HUGE_BYTES * (spec.all_containers().count() + more).max(1) as i64;
        let mut scorer = LocalBytes { images: Vec::new(), facets: Vec::new(), max_bytes };
        for name in spec.all_containers().map(|container| &container.image).chain(of_volumes).map(with_tag) {
            if let Some(&(size, ref nodes)) = cluster.index::<Images>().0.get(&name) {
                let spread = nodes.len() as f64 / cluster.node_count() as f64;
                let column = cluster.column(HasImage(name));
                scorer.images.push((column, (size as f64 * spread) as i64));
                scorer.facets.push(Facet::Column(column));
            }
        }
        if !scorer.images.is_empty() {
            rules.score(scorer);
        }
        Ok(())
    }
}

struct LocalBytes {
    /// Where each image is, and what it is worth.
    images: Vec<(ColumnId, i64)>,
    facets: Vec<Facet>,
    max_bytes: i64,
}

impl Scorer for LocalBytes {
    fn reads(&self) -> Reads<'_> {
        Reads::Facets(&self.facets)
    }

    fn score(&self, cluster: &Cluster, groups: &[Group], scores: &mut [i64]) {
        for (group, score) in groups.iter().zip(scores) {
            let present = self.images.iter().filter(|(column, _)| cluster.view(group.node).value(*column) == 1);
            let bytes = present.fold(0, |sum: i64, (_, scaled_bytes)| sum.saturating_add(*scaled_bytes));
            *score = MAX_SCORE * (bytes.clamp(NEGLIGIBLE_BYTES, self.max_bytes) - NEGLIGIBLE_BYTES)
                / (self.max_bytes - NEGLIGIBLE_BYTES);
        }
    }
}

#[cfg(test)]
mod tests;
