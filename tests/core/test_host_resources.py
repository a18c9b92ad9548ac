"""Tests of the detection of the host's CPU and memory limits."""

from footfall.core.host_resources import get_available_memory, get_cpu_count


def test_limits_of_nested_cgroups_apply(tmp_path):
    text_by_path = {
        "proc/self/cgroup": "0::/queue/job",
        "sys/fs/cgroup/queue/job/memory.max": "max",
        "sys/fs/cgroup/queue/job/cpu.max": "50000 100000",
        "sys/fs/cgroup/queue/memory.max": "1000",
        "sys/fs/cgroup/queue/memory.current": "700",
        "sys/fs/cgroup/queue/memory.stat": "anon 500\ninactive_file 200",
    }
    for relative_path, text in text_by_path.items():
        (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / relative_path).write_text(text)
    # The CPU quota of half a core results in the minimum count of 1.
    assert get_cpu_count(tmp_path) == 1
    # The parent cgroup has a limit of 1000 bytes and uses 700, of which 200 are reclaimable file cache.
    assert get_available_memory(tmp_path) == 500
