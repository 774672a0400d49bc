"""Writes riatig_plugin/language/taxonomy.tsv from WordNet 3.0's data.noun.

It keeps the nouns that people photograph: timm's 12,000 best illustrated synsets of ImageNet-21k, and all above them.
People and their bodies are left out, since WordNet has slurs among those.
"""

import argparse
from importlib.resources import files
from pathlib import Path

from riatig_plugin.language.lexicon import count_forms, profane_words
from riatig_plugin.language.taxonomy import LISTING

# WordNet's lexicographer files, from lexnames(5).
CATEGORIES = {3: "top", 5: "animal", 13: "food", 19: "weather", 20: "plant"}
CATEGORIES |= {6: "artifact", 10: "artifact", 15: "place", 17: "place"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("nouns", type=Path, metavar="data.noun")
lines = parser.parse_args().nouns.read_text().splitlines()
licence = [f"# {line.strip().lstrip('0123456789').strip()}".strip() for line in lines if line.startswith(" ")]

synsets = {}
for line in lines[len(licence) :]:
    fields = line.partition("|")[0].split()
    end = 4 + 2 * int(fields[3], 16)
    first, *others = (name.replace("_", " ") for name in fields[4:end:2])
    names = [name.lower() for name in (first, *filter(str.islower, others))]  # the rest are mostly Latin
    names = [name for name in names if not count_forms(name, profane_words())]
    if names and int(fields[1]) in CATEGORIES:
        parents = [fields[place + 1] for place in range(end + 1, len(fields), 4) if fields[place] == "@"]
        synsets[fields[0]] = (CATEGORIES[int(fields[1])], parents, names)

pending = [name[1:] for name in (files("timm.data") / "_info/imagenet12k_synsets.txt").read_text().split()]
kept = set()
while pending:
    if (key := pending.pop()) in synsets and key not in kept:
        kept.add(key)
        pending += synsets[key][1]

numbers = {key: str(number) for number, key in enumerate(sorted(kept))}
rows = [
    "\t".join([category, " ".join(numbers[parent] for parent in parents if parent in kept), ",".join(names)])
    for category, parents, names in map(synsets.get, numbers)
]
header = ["# From WordNet 3.0, by tools/build_taxonomy.py. Columns: category, the parents' rows from 0, names.", "#"]
LISTING.write_text("\n".join([*header, *licence, *rows, ""]))
