import pytest

from lcdata.errors import StepError
from lcdata.executors.document import reader
from lcdata.executors.document.messages import Options

DEFAULTS = {"max_pages": 1000, "max_unpacked_mb": 200, "max_rows": 1000, "suffix": "", "expects_rows": False}


@pytest.fixture
def read():
    """Reads a file as the child process does, without the cost of starting one."""

    def read(content, **options):
        content = content.encode() if isinstance(content, str) else content
        return reader.read(content, Options(**DEFAULTS | options))

    return read


@pytest.fixture
def refusal(read):
    def refusal(content, **options):
        with pytest.raises(StepError) as caught:
            read(content, **options)
        return str(caught.value)

    return refusal
