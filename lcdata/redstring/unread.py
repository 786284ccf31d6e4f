"""Says which keys of a `.redstring` file have content that an import does not read."""

from collections.abc import Iterable

from lcdata.redstring.space import EXTRAS_KEY, Json

# The keys that are read, or that hold only bookkeeping, the state of Redstring's window, or copies of others.
_ANYWHERE = """id name description createdAt updatedAt x y scale spatial spatialContext visualProperties
    semanticMetadata _preserved"""
_OF_FILE = """format metadata prototypeSpace spatialGraphs relationships graphs nodePrototypes edges
    edgePrototypes userInterface globalSpatialContext graphLayouts graphSummaries legacy"""
_OF_PROTOTYPE = f"""color cognitiveColor typeNodeId definitionGraphIds abstractionChains agentConfig
    agentPrompt agentType cognitiveProperties cognitive media subClassOf bookmarked saved lastViewed
    imageAspectRatio aspectRatio isSpecificityChainNode hasSpecificityChain {EXTRAS_KEY}"""
_OF_GRAPH = (
    "definingNodeIds edgeIds edges instances groups panOffset zoomLevel directed color expanded active"
)
_INNER = ("visualProperties", "cognitiveProperties", "media", "semanticMetadata", "_preserved")
_PLAIN_WORDS = {
    **dict.fromkeys(("imageSrc", "thumbnailSrc", "image", "thumbnail"), "images"),
    **dict.fromkeys(("rdfs:seeAlso", "externalLinks", "owl:sameAs", "owl:equivalentClass"), "external links"),
}


def unread_keys(document: Json, prototypes: dict[str, Json], graphs: dict[str, Json]) -> list[str]:
    """Return a note for each part of the file that has such keys."""
    found = {
        "file's": _unread([document], _OF_FILE),
        "nodes'": _unread(prototypes.values(), _OF_PROTOTYPE),
        "graphs'": _unread(graphs.values(), f"{_OF_GRAPH} activeInContext"),
    }
    return [f"dropped the {whose} {', '.join(keys):.300}" for whose, keys in found.items() if keys]


def _unread(objects: Iterable[Json], known: str) -> list[str]:
    skipped, found = {*_ANYWHERE.split(), *known.split()}, dict[str, None]()
    for obj in objects:
        inner = [value for key, value in obj.items() if _bare(key) in _INNER and isinstance(value, dict)]
        for key in (_bare(key) for part in (obj, *inner) for key, value in part.items() if value):
            is_linked_data = key.startswith("@") or ":" in key  # Redstring derives these from its own keys
            if key in _PLAIN_WORDS or not (is_linked_data or key in skipped):
                found[_PLAIN_WORDS.get(key, key)] = None
    return list(found)


def _bare(key: str) -> str:
    return key.removeprefix("redstring:")
