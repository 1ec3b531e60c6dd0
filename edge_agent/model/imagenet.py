"""Groups of ImageNet's 1,000 classes, from WordNet 3.0. NOTICE has its licence."""

from collections.abc import Sequence

from edge_agent.model.names import folded

CLASSES = 1000
# Each group's synset, and the classes that have it among their hypernyms, direct or not.
GROUPS = {
    "aircraft": ("n02686568", "404-405 417 895"),
    "amphibian": ("n01627424", "25-32"),
    "animal": ("n00015388", "0-397"),
    "bear": ("n02131653", "294-297"),
    "bicycle": ("n02834778", "444 671"),
    "big cat": ("n02127808", "288-293"),
    "bird of prey": ("n01604330", "21-24"),
    "bird": ("n01503061", "7-24 80-100 127-146"),
    "boat": ("n02858304", "472 554 576 625 814 914"),
    "butterfly": ("n02274259", "321-326"),
    "car": ("n02958343", "407 436 468 511 609 627 656 661 751 817"),
    "cat": ("n02121620", "281-287"),
    "dog": ("n02084071", "151-268"),
    "fish": ("n02512053", "0-6 389-397"),
    "fox": ("n02118333", "277-280"),
    "frog": ("n01639765", "30-32"),
    "fungus": ("n12992868", "991-997"),
    "insect": ("n02159955", "300-326"),
    "lizard": ("n01674464", "38-48"),
    "mammal": ("n01861778", "101-106 147-299 330-388"),
    "monkey": ("n02484322", "370-382"),
    "motor vehicle": (
        "n03791235",
        "407-408 436 468 511 555 569 573 575 609 627 656 661 665 675 717 734 751 803 817 864 867",
    ),
    "primate": ("n02469914", "365-384"),
    "reptile": ("n01661091", "33-68"),
    "rodent": ("n02329401", "333-338"),
    "ship": ("n04194289", "403 510 628 724 833 913"),
    "snake": ("n01726692", "52-68"),
    "spider": ("n01772222", "72-77"),
    "truck": ("n04490091", "555 569 656 675 717 734 864 867"),
    "turtle": ("n01662784", "33-37"),
    "vegetable": ("n07707451", "935-947"),
    "vehicle": (
        "n04524313",
        "403-405 407-408 417 428 436 444 450 468 472 484 510-511 "
        "537 547 554-555 561 565 569 573 575-576 586 603 609 612 "
        "625 627-628 656-657 660-661 665 670-671 675 690 705 717 "
        "724 734 751 757 780 791 802-803 812 814 817 820 829 833 "
        "847 864 866-867 870-871 880 895 913-914",
    ),
    "wolf": ("n02114100", "269-272"),
}
# Label files word the classes differently, but all have these words or ids at these places.
_LANDMARKS = {
    0: ("tench", "n01440764"),
    151: ("chihuahua", "n02085620"),
    281: ("tabby", "n02123045"),
    999: ("toilet", "n15075141"),
}


def imagenet_groups(labels: Sequence[str]) -> dict[str, list[int]]:
    """Each group's places among the labels. There are none unless the labels are ImageNet's."""
    first = len(labels) - CLASSES  # Some models put `background` before the classes.
    if first not in (0, 1) or not all(
        any(word in folded(labels[first + place]) for word in words)
        for place, words in _LANDMARKS.items()
    ):
        return {}
    return {name: [first + n for n in _numbers(runs)] for name, (_, runs) in GROUPS.items()}


def _numbers(runs: str) -> list[int]:
    bounds = [[*map(int, run.split("-"))] for run in runs.split()]
    return [number for ends in bounds for number in range(ends[0], ends[-1] + 1)]
