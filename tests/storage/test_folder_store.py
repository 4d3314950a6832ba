import pytest

from skillyard.storage.folder import FolderStore
from tests.storage.blobstore_contract import BlobStoreContract


class TestFolderStore(BlobStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return FolderStore(tmp_path / "blobs", tmp_path)

    def test_a_digest_cannot_name_another_path(self, store):
        with pytest.raises(ValueError, match="not a digest"):
            store.open("p", "sha256:../../etc/passwd")
