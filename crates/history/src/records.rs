//! AdvisorRecords: what the advisor remembers, as compressed JSON in cluster-scoped objects.
//!
//! They have a kind of their own so that the advisor needs no right to anyone's ConfigMaps.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use saihai_client::{Client, Patch, Query, Request, Resource, escape};
use saihai_economy::history::{DAY, History, Summary};
use saihai_economy::trend::Ledger;
use saihai_objects::schema::{self, column};
use saihai_objects::{Meta, Text, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const RECORDS: Resource = Resource::new("saihai.dev", "v1alpha1", "advisorrecords");
/// It rises only when an older release would misread the data.
const FORMAT: u32 = 1;
const TOPIC_LABEL: &str = "saihai.dev/topic";
/// Counted from 1970, since a selector can compare numbers.
const DAY_LABEL: &str = "saihai.dev/day";
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the advisor's records: {0}")]
    Request(#[from] saihai_client::Error),
    #[error("AdvisorRecord {name} has format {format}, and this release of saihai reads only {FORMAT}; upgrade it")]
    Newer { name: Text, format: u32 },
    #[error("cannot pack a record: {0}")]
    Packing(#[from] io::Error),
}

#[derive(Clone, Copy)]
pub enum Topic {
    /// Some of a day's [`Summary`]s.
    Usage,
    /// A day of the ledger.
    Cost,
    /// What one receiver has been sent.
    Alerts,
    /// The findings that were there before the advisor was.
    Audit,
}

impl Topic {
    fn name(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Cost => "cost",
            Self::Alerts => "alerts",
            Self::Audit => "audit",
        }
    }
}

pub struct Record<T> {
    pub day: Option<i64>,
    /// It tells the records of one topic and day apart.
    pub part: Text,
    pub content: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Meta,
    format: u32,
    part: Text,
    data: String,
}

impl Stored {
    fn unpack<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (packed, mut json) = (BASE64_STANDARD.decode(&self.data).map_err(io::Error::other)?, Vec::new());
        GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

impl<T: Serialize> Record<T> {
    /// As the API server takes it.
    pub fn object(&self, topic: Topic) -> io::Result<Value> {
        let mut packed = Vec::new();
        GzEncoder::new(&serde_json::to_vec(&self.content)?[..], Compression::default()).read_to_end(&mut packed)?;
        let (mut name, mut labels) = (topic.name().to_owned(), json!({TOPIC_LABEL: topic.name()}));
        if let Some(day) = self.day {
            name.extend(["-", &Time(day * DAY).date()]);
            labels[DAY_LABEL] = json!(day.to_string());
        }
        if !self.part.is_empty() {
            name.extend(["-", &self.part]);
        }
        Ok(json!({
            "apiVersion": "saihai.dev/v1alpha1",
            "kind": "AdvisorRecord",
            "metadata": {"name": name, "labels": labels},
            "format": FORMAT,
            "part": self.part,
            "data": BASE64_STANDARD.encode(packed),
        }))
    }
}

pub struct Records<'a>(pub &'a Client);

impl Records<'_> {
    /// Visits those from the day `first` on. Returns a warning for each that is damaged, and so left out.
    pub async fn read<T: DeserializeOwned>(
        &self,
        topic: Topic,
        first: Option<i64>,
        mut visit: impl FnMut(Record<T>),
    ) -> Result<Vec<String>, RecordError> {
        let of_days = first.map(|day| format!(",{DAY_LABEL}>{}", (day - 1).max(0))).unwrap_or_default();
        let query = Query::all(RECORDS).labels(&format!("{TOPIC_LABEL}={}{of_days}", topic.name()));
        let (mut warnings, mut newer) = (Vec::new(), None);
        let add = |json: &[u8]| {
            let stored: Stored = serde_json::from_slice(json).unwrap_or_default();
            let Meta { name, labels, .. } = &stored.metadata;
            match stored.unpack() {
                _ if stored.format > FORMAT => {
                    newer = Some(RecordError::Newer { name: name.clone(), format: stored.format })
                }
                Ok(content) => {
                    let day = labels.get(DAY_LABEL).and_then(|day| day.parse::<u32>().ok()).map(i64::from);
                    visit(Record { day, part: stored.part, content });
                }
                Err(error) => warnings.push(format!("AdvisorRecord {name} is damaged, and is left out: {error}")),
            }
        };
        self.0.list(&query, add).await?;
        newer.map_or(Ok(warnings), Err)
    }

    pub async fn write(&self, topic: Topic, record: Record<impl Serialize>) -> Result<(), RecordError> {
        let object = record.object(topic)?;
        let path = RECORDS.object_path(None, object["metadata"]["name"].as_str().unwrap_or_default());
        let path = format!("{path}?fieldManager=saihai-advisor&force=true");
        self.0.send(Request::patch(Patch::Apply, path, object.to_string())).await?;
        Ok(())
    }

    pub async fn delete_before(&self, topic: Topic, day: i64) -> Result<(), RecordError> {
        let selector = format!("{TOPIC_LABEL}={},{DAY_LABEL}<{day}", topic.name());
        let path = format!("{}?labelSelector={}", RECORDS.path(None), escape(&selector));
        self.0.send(Request::delete(path, "")).await?;
        Ok(())
    }

    /// Adds the summaries of the history's period.
    pub async fn read_usage(&self, history: &mut History) -> Result<Vec<String>, RecordError> {
        let first = history.period.start.0.div_euclid(DAY);
        let add = |Record { day, content, .. }: Record<Vec<Summary>>| {
            day.into_iter().for_each(|day| content.iter().for_each(|summary| history.add_summary(day, summary)));
        };
        self.read(Topic::Usage, Some(first), add).await
    }

    pub async fn read_ledger(&self, first: i64) -> Result<(Ledger, Vec<String>), RecordError> {
        let mut ledger = Ledger::default();
        let add = |Record { day, content, .. }| ledger.days.extend(day.map(|day| (day, content)));
        let warnings = self.read(Topic::Cost, Some(first), add).await?;
        Ok((ledger, warnings))
    }
}

/// The CustomResourceDefinition.
pub fn definition() -> Value {
    let schema = json!({
        "type": "object",
        "description": "What saihai's advisor remembers. Only the advisor writes these.",
        "required": ["format", "data"],
        "properties": {
            "format": {"type": "integer", "minimum": 1, "maximum": 1_000_000, "description": "The version of the data's layout."},
            "part": {"type": "string", "description": "Tells the records of one topic and day apart."},
            "data": {"type": "string", "format": "byte", "description": "JSON, compressed with gzip."},
        },
    });
    let mut version = schema::version(&RECORDS.version, &schema, true);
    version["additionalPrinterColumns"] =
        json!([column("Format", "integer", ".format", 0), column("Age", "date", ".metadata.creationTimestamp", 0)]);
    let mut definition = schema::definition(&RECORDS.group, "AdvisorRecord", vec![version]);
    definition["spec"]["scope"] = json!("Cluster");
    definition
}
