"""Checks node files and compiles them into an immutable catalog."""

from lcdata.catalog.binding import GLOBAL_SHAPES, Binder
from lcdata.catalog.conversation import DEFAULT_APOLOGY, ConversationConfig
from lcdata.catalog.dependencies import calls_of, dependencies_of, reachable, with_dependencies
from lcdata.catalog.describe import detail, summary
from lcdata.catalog.fields import Field, Unfinished, input_checker, object_schema, read_fields, secret_names
from lcdata.catalog.formats import Durable, LimitKeys, NodeKeys, about
from lcdata.catalog.loading import NODE_NAME, NodeTypes, compile_node, load_catalog
from lcdata.catalog.nodes import Catalog, Node, NodeType, misspelt_inputs
from lcdata.catalog.pipelines import read_limits
from lcdata.catalog.schema import node_file_schema
from lcdata.catalog.secrets import missing_secrets, refuse_secrets_in_prompts
from lcdata.catalog.shapes import ANY, Reference, follow, having, typed
from lcdata.catalog.snapshots import Snapshot, compile_snapshot, take_snapshot
from lcdata.catalog.source import Source, compiler_for
from lcdata.catalog.steps import (
    Call,
    Limits,
    Loop,
    Map,
    Parallel,
    Race,
    Sequence,
    Sleep,
    Step,
    Switch,
    Wait,
    combine,
)
from lcdata.catalog.triggers import Schedule, Trigger, Webhook
from lcdata.catalog.values import Value, checked_template, compile_value
