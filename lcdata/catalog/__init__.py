"""Node files in, a checked, compiled and immutable catalog out."""

from lcdata.catalog.fields import Field
from lcdata.catalog.formats import NodeKeys, about
from lcdata.catalog.loading import NodeTypes, load_catalog
from lcdata.catalog.nodes import Catalog, Node, NodeType
from lcdata.catalog.source import Source

__all__ = ["Catalog", "Field", "Node", "NodeKeys", "NodeType", "NodeTypes", "Source", "about", "load_catalog"]
