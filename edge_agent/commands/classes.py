"""`edge-agent classes`: the names that --positive and --classes can take from a model."""

from dataclasses import replace

from edge_agent.config import ModelSettings, Settings
from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import printable
from edge_agent.formats.options import Parser, add_options, settings_from
from edge_agent.model.bundled import DEFAULT_MODEL
from edge_agent.model.classifier import load_classifier
from edge_agent.model.imagenet import imagenet_groups
from edge_agent.model.names import Vocabulary, folded, is_pattern


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="edge-agent classes",
        description=f"List the classes of --model (default: {DEFAULT_MODEL}), then its groups.",
    )
    parser.add_argument(
        "pattern",
        nargs="?",
        default="*",
        metavar="PATTERN",
        help="a group such as dog, a pattern such as '*terrier', or any part of a name",
    )
    add_options(parser, ModelSettings)
    arguments = parser.parse_args(argv)
    settings = settings_from(arguments, Settings)
    labels = load_classifier(replace(settings, model=settings.model or DEFAULT_MODEL)).labels
    groups, wanted = imagenet_groups(labels), arguments.pattern
    pattern = wanted if is_pattern(wanted) else f"*{wanted.strip()}*"
    if places := groups.get(folded(wanted)):
        names = [folded(wanted)]
    else:
        places = Vocabulary(labels, {}).matching(pattern)
        names = [[*groups][place] for place in Vocabulary([*groups], {}).matching(pattern)]
    if not (places or names):
        raise ConfigError(f"no class or group fits {wanted!r:.80}: leave it out to list them all")
    for place in places:
        print(printable(labels[place]))
    for name in names:
        print(f"{name} (a group of {len(groups[name])} classes)")
    return 0
