//! Removes what a killed process left: containers that it created and never started, and its empty volumes.

use super::Engine;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions};
use rustix::process::{Pid, test_kill_process};
use std::collections::HashMap;

const HOST: &str = "harness.host";
const PROCESS: &str = "harness.pid";

pub(super) fn labels() -> HashMap<String, String> {
    HashMap::from([(HOST.into(), host()), (PROCESS.into(), std::process::id().to_string())])
}

/// A process id means something only on its own host, and in its own namespace.
fn host() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    crate::state::digest(format!("{:?} {namespace:?}", rustix::system::uname().nodename()).as_bytes())
}

fn is_abandoned(labels: &HashMap<String, String>) -> bool {
    let owner = labels.get(PROCESS).and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    owner.is_some_and(|owner| test_kill_process(owner) == Err(rustix::io::Errno::SRCH))
}

impl Engine {
    pub(crate) async fn sweep(&self) {
        let filters = Some(HashMap::from([("label".to_owned(), vec![format!("{HOST}={}", host())])]));
        let options = ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
        for container in self.docker.list_containers(Some(options)).await.into_iter().flatten() {
            if let Some(id) = container.id.filter(|_| container.labels.as_ref().is_some_and(is_abandoned)) {
                self.remove(&id).await;
            }
        }
        let volumes = self.docker.list_volumes(Some(ListVolumesOptions { filters })).await;
        for volume in volumes.into_iter().filter_map(|list| list.volumes).flatten() {
            if is_abandoned(&volume.labels) {
                self.remove_volume(&volume.name).await;
            }
        }
    }
}
