"""Writes riatig_plugin/language/taxonomy.tsv from WordNet 3.0's database.

It keeps the nouns that people photograph: timm's 12,000 best illustrated synsets of ImageNet-21k, and all above them.
People and their bodies are left out, since WordNet has slurs among those.
"""

import argparse
from importlib.resources import files
from pathlib import Path

from riatig_plugin.language.lexicon import count_forms, profane_words
from riatig_plugin.language.taxonomy import LISTING
from riatig_plugin.language.wordnet import open_wordnet

# WordNet's lexicographer files, from lexnames(5).
CATEGORIES = {3: "top", 5: "animal", 13: "food", 19: "weather", 20: "plant"}
CATEGORIES |= {6: "artifact", 10: "artifact", 15: "place", 17: "place"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("wordnet", type=Path, metavar="DIR")
folder = parser.parse_args().wordnet
lines = (folder / "data.noun").read_text().splitlines()
licence = [f"# {line.strip().lstrip('0123456789').strip()}".strip() for line in lines if line.startswith(" ")]

synsets = {}
for synset in open_wordnet(folder).all_synsets("n"):
    first, *others = (name.replace("_", " ") for name in synset.lemma_names())
    names = [name.lower() for name in (first, *filter(str.islower, others))]  # the rest are mostly Latin
    names = [name for name in names if not count_forms(name, profane_words())]
    if names and int(synset.lexname()) in CATEGORIES:
        parents = sorted(f"{parent.offset():08d}" for parent in synset.hypernyms())
        synsets[f"{synset.offset():08d}"] = (CATEGORIES[int(synset.lexname())], parents, names)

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
