import os
import sys

import pytest
from tenseal import sealapi

from wardfed.securesum import ckks


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files in memory.")
def test_a_key_passes_through_memory_alone_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    paths = []

    class Key:
        def save(self, path):
            paths.append((path, os.readlink(path), os.get_inheritable(int(path.rpartition("/")[2]))))  # noqa: PTH115
            sealapi.KeyGenerator(ckks.context()).secret_key().save(path)

    with ckks.seal_file() as file:
        content = file.dump(Key())
        assert file.dump(file.load(sealapi.SecretKey(), content)) == content
    ((path, target, is_inherited),) = paths
    assert target.startswith("/memfd:seal")
    assert not is_inherited
    assert not os.path.lexists(path)
