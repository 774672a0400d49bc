"""Many tests show the same frozen models the same inputs, so each answer is worked out once.

Only a whole call is recalled. Rounding depends on the batch, and a test of repeatability must still see that.
"""

from copy import deepcopy
from weakref import WeakKeyDictionary

from plugin_runs.clip import ClipEncoder
from plugin_runs.images import image_digest
from riatig_plugin.language.fluency import FluencyRanker
from riatig_plugin.language.neighbours import SentenceEncoder


def _recall(owner, name, key=str):
    work, known = getattr(owner, name), WeakKeyDictionary()

    def method(model, inputs):
        inputs, answers = list(inputs), known.setdefault(model, {})
        if (call := tuple(map(key, inputs))) not in answers:
            answers[call] = work(model, inputs)
        return deepcopy(answers[call])

    setattr(owner, name, method)


def recall_answers():
    _recall(ClipEncoder, "embed_images", image_digest)
    _recall(ClipEncoder, "embed_texts")
    _recall(SentenceEncoder, "embed")
    _recall(FluencyRanker, "perplexities")
    _recall(FluencyRanker, "surprisals")
