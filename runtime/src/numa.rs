//! Which NUMA node a thread is on. Only Linux says, and elsewhere the machine counts as one node.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

/// Whether the cores are on more than one node.
pub(crate) fn has_several_nodes() -> bool {
    nodes().iter().any(|&node| node != nodes()[0])
}

/// The node of the core that this thread is on now.
pub(crate) fn current_node() -> u32 {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no argument, and gives -1 if it fails.
    let core = unsafe { libc::sched_getcpu() };
    #[cfg(not(target_os = "linux"))]
    let core = 0;
    nodes().get(core as usize).copied().unwrap_or(0)
}

/// By core.
fn nodes() -> &'static [u32] {
    static NODES: OnceLock<Vec<u32>> = OnceLock::new();
    NODES.get_or_init(|| read("/sys/devices/system/node".as_ref()))
}

/// `folder` has a `nodeN` for each node, with a `cpuK` in it for each of its cores.
fn read(folder: &Path) -> Vec<u32> {
    let numbered = |folder: &Path, prefix: &'static str| {
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(move |entry| {
            let number: u16 = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((number, entry.path()))
        })
    };
    let mut nodes = Vec::new();
    for (node, path) in numbered(folder, "node") {
        for (core, _) in numbered(&path, "cpu") {
            nodes.resize(nodes.len().max(usize::from(core) + 1), 0);
            nodes[usize::from(core)] = node.into();
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    #[test]
    fn cores_are_found_under_their_nodes() {
        let folder = std::env::temp_dir().join(format!("tegula-nodes-{}", std::process::id()));
        for path in ["node0/cpu0", "node0/cpu2", "node0/cpulist", "node1/cpu1", "node1/cpu3", "power"] {
            std::fs::create_dir_all(folder.join(path)).unwrap();
        }
        assert_eq!(super::read(&folder), [0, 1, 0, 1]);
        assert_eq!(super::read(&folder.join("absent")), []);
        std::fs::remove_dir_all(folder).unwrap();
    }
}
