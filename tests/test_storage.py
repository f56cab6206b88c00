import errno
import fcntl

import pytest

from multiverse_jax.errors import UserError
from multiverse_jax.storage import exclusive


def answer_locks_with(monkeypatch, number):
    def flock(*_):
        raise OSError(number, "from the drive")

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_drive_without_locks_works_and_is_never_left_locked(
    tmp_path, monkeypatch, caplog, number
):
    answer_locks_with(monkeypatch, number)
    # The outer one stands for a machine that died while it trained.
    with exclusive(tmp_path, "training"), exclusive(tmp_path, "training"):
        assert "has no file locks" in caplog.text


def test_another_failure_to_lock_is_an_error(tmp_path, monkeypatch):
    answer_locks_with(monkeypatch, errno.EIO)
    with pytest.raises(UserError, match="from the drive"), exclusive(tmp_path, "training"):
        pass
