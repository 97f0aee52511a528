//! The schedule of a run as one page that needs no other file.

use serde_json::json;

use super::Report;

impl Report<'_> {
    pub fn html(&self) -> String {
        let sources: serde_json::Map<_, _> =
            self.graph.sources.iter().map(|source| (source.name.clone(), (*source.text).into())).collect();
        let devices: Vec<&str> = self.machine.devices.values().map(|device| device.name.as_str()).collect();
        let data = json!({ "schedule": self.document(), "devices": devices, "sources": sources });
        // With no `<` in it, nothing in the data can end the element that holds it.
        let data = data.to_string().replace('<', "\\u003c");
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            script = include_str!("page.js"),
            data = data
        )
    }
}
