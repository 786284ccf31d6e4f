"""Projects whose providers are loopback doubles."""

import json
import os
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from lcdata.config.credentials import load_credentials
from tests.projects import finish, opened


@asynccontextmanager
async def project_with(root, credentials, node, others=None, settings=None):
    """A project in which `node` is called "it"."""
    file = Path(os.environ["LCDATA_CREDENTIALS_PATH"])
    file.write_text(json.dumps({"environments": {"default": credentials}}))
    with patch.object(tempfile, "tempdir", str(root)):  # where speech is saved
        async with opened(root, {"it": node} | (others or {}), settings) as project:
            project.env = load_credentials(str(file), "").environment("default")
            yield project


async def run(root, credentials, node, input, **more):
    async with project_with(root, credentials, node, **more) as project:
        return await finish(project.start("it", input))
