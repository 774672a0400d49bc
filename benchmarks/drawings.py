"""The built-in gallery as a second truth: each drawing has a name in Unicode."""

import re
import unicodedata

from riatig_plugin.generators.pictures import EmojiPictures
from riatig_plugin.language.lexicon import text_lemmas

# Model-labelled, from the names alone: synonyms, kinds of one another, and drawings that no caption tells apart.
ONE_SUBJECT = [
    group.split(", ")
    for group in (
        "melon, watermelon",
        "candy, lollipop, chocolate bar",
        "sheep, ram",
        "rooster, chicken, hatching chick, baby chick",
        "ox, cow",
        "pig, boar",
        "dog, poodle",
        "automobile, taxi, police car",
        "sandwich, hamburger, stuffed flatbread",
        "bus, trolleybus, minibus",
        "railway car, high-speed train, high-speed train with bullet nose, train, metro, light rail, station, tram, "
        "tram car, monorail, mountain railway, steam locomotive",
        "suspension railway, mountain cableway, aerial tramway",
        "blossom, cherry blossom, hibiscus, tulip, rose, sunflower",
        "meat on bone, poultry leg, cut of meat",
        "office building, post office, hospital, bank, hotel, love hotel, convenience store, school, department store",
        "steaming bowl, pot of food, shallow pan of food, bowl with spoon, cooking",
        "bug, ant, honeybee, lady beetle, cricket, mosquito, butterfly",
        "fish, tropical fish, blowfish, shark",
        "monkey, gorilla, orangutan",
        "delivery truck, articulated lorry",
    )
]
VIEWPOINT = re.compile(r"^(oncoming|front-facing|european|japanese) | face$|(?<=house) building$")

DRAWINGS = EmojiPictures()
NAMES = [VIEWPOINT.sub("", unicodedata.name(character).lower()) for character in DRAWINGS.characters]


def are_one_subject(first: str, second: str) -> bool:
    shares_a_word = not text_lemmas(first).isdisjoint(text_lemmas(second))
    return shares_a_word or any(first in group and second in group for group in ONE_SUBJECT)
