import math

import pytest

from fastnn.support.memory import control_group_limit


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "1000"}, 1000),
        ("0::/a/b", {"a/memory.max": "500", "a/b/memory.max": "max"}, 500),
        ("0::/a/b", {"a/b/memory.max": "max", "c/memory.max": "7"}, math.inf),
        ("4:memory:/docker/x\n1:cpu:/", {"memory/memory.limit_in_bytes": "300"}, 300),
        (None, {}, math.inf),
    ],
)
def test_the_limit_of_a_container(groups, files, limit, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert control_group_limit(tmp_path) == limit
