"""Reading YAML 1.2 into plain containers, with limits on nesting and on the expansion of aliases."""

from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from vigat.errors import VigatError

MAX_DEPTH = 32
MAX_EXPANDED_SIZE = 2 << 20  # characters, with every alias expanded
NODE_SIZE = 16  # characters that a node counts for, besides its text


class _Constructor(SafeConstructor):
    """Reads a date as text: YAML 1.2's core schema has no timestamp type, and a revision can look like one."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_yaml(text: str, origin: object) -> Any:
    """Return the document in `text`, or None if it is empty. `origin` names it in error messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _check_nodes(root, origin)
        return yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise make_depth_error(origin) from None
    # A value that does not fit its explicit tag, or an unknown %YAML version, raises one of the built-in errors.
    except (YAMLError, ValueError, LookupError, TypeError, AssertionError) as error:
        lines = [line for line in str(error).splitlines() if not line.startswith("    ")]  # those quote the text
        cause = " ".join(" ".join(lines).replace('in "<unicode string>", ', "at ").split()).rstrip(":")
        raise VigatError(
            f"{origin} is not valid YAML: {cause}. Follow pipeline.yaml, and indent with plain spaces."
        ) from error


def make_depth_error(origin: object) -> VigatError:
    return VigatError(
        f"{origin} is nested more than {MAX_DEPTH} levels deep, or has an alias that refers to itself. "
        "Lay it out as pipeline.yaml is."
    )


def _check_nodes(root: Node, origin: object) -> None:
    """Walk the document with its aliases expanded, and stop at the first limit that it exceeds."""
    size = 0
    stack = [(root, 1)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise make_depth_error(origin)
        children = []
        if isinstance(node, ScalarNode):
            size += len(node.value)
        elif isinstance(node, MappingNode):
            _check_unique_keys(node)
            children = [child for pair in node.value for child in pair]
        else:
            children = node.value
        size += NODE_SIZE * len(children)
        if size > MAX_EXPANDED_SIZE:
            raise VigatError(
                f"{origin} is over {MAX_EXPANDED_SIZE >> 20} MB with its aliases expanded, so it is not a settings "
                "file. Remove the nested aliases."
            )
        stack += [(child, depth + 1) for child in children]


def _check_unique_keys(mapping: MappingNode) -> None:
    """Raise for a duplicate key. ruamel.yaml does not look for one in a mapping that has a merge key."""
    names = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise MarkedYAMLError(problem="found a key that is not a name", problem_mark=key.start_mark)
        if key.value in names:
            raise MarkedYAMLError(problem=f"found {key.value} twice", problem_mark=key.start_mark)
        names.add(key.value)
