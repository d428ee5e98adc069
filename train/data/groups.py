"""The keys of the groups that belong in one split: recording, dialogue, sentence and speaker."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.store.columns import all_headings, cells_under, headings_for
from mintood.store.feature_set import FeatureSet
from mintood.train.data.dialogues import Dialogues

Keys = Sequence[str | None]
"""One for each clip. Clips with the same key form a group, and None joins no group."""

MIN_DIALOGUES = 5
MIN_AGREEMENT = 0.2


class GroupKeys:
    """The keys of a store's clips. `labels` has None for a clip that is not to be learnt."""

    def __init__(self, data: FeatureSet, labels: Sequence[str | None]) -> None:
        self.data, self.labels = data, labels
        self.dialogues = Dialogues(data)

    @property
    def recordings(self) -> list[Keys]:
        """By content, by name and by dialogue. Sources may share a name, which only makes a group
        larger.
        """
        return [self.data.column("content"), self.data.column("file"), self.whole_dialogues]

    @cached_property
    def whole_dialogues(self) -> Keys:
        """None throughout if there are too few to make splits of."""
        keys = self.dialogues.keys
        return keys if len(set(keys) - {None}) >= MIN_DIALOGUES else [None] * len(keys)

    @cached_property
    def sentences(self) -> Keys:
        """None throughout if the words are uninformative, as when actors all read one script."""
        texts = self.data.column("transcript")
        sentences = [normalize_sentence(text) if text else None for text in texts]
        is_uninformative = _are_uninformative(self._labelled_sentences(sentences))
        return [None] * len(texts) if is_uninformative else sentences

    @cached_property
    def sentences_to_keep_whole(self) -> Keys:
        """Not that of a class with one phrase, which has nothing else to be tested on."""
        phrases = Counter(label for _, label in set(self._labelled_sentences(self.sentences)))
        pairs = zip(self.sentences, self.labels, strict=True)
        return [sentence if phrases[label or ""] > 1 else None for sentence, label in pairs]

    @cached_property
    def hash_keys(self) -> list[Keys]:
        """What a group's position in the draw is hashed from: the first of these that it has.

        Given words come first, so that adding media to a store of text moves nothing.
        """
        ids, contents, texts, transcribed = map(
            self.data.column, ("id", "content", "transcript", "transcribed")
        )
        given = [bool(text) and not made for text, made in zip(texts, transcribed, strict=True)]
        sentences = zip(self.sentences_to_keep_whole, given, strict=True)
        clips = zip(ids, contents, given, strict=True)
        return [
            self.whole_dialogues,
            [sentence if is_given else None for sentence, is_given in sentences],
            [id if is_given else content or id for id, content, is_given in clips],
        ]

    def groups(self, column: str | None) -> Keys:
        """Each clip's cell in `column`, which must exist; by default its speaker, if it has one."""
        clips = self.data.column("columns")
        headings, wanted = sorted(all_headings(clips)), normalize_label(column or "speaker")
        found = [heading for heading in headings if column and normalize_label(heading) == wanted]
        if not found and wanted in ("speaker", "dialogue"):
            found = headings_for(wanted, headings)
        if column and not found:
            raise MintoodError(
                f"{self.data.name} has no column {column!r} to group by. Its other columns are: "
                f"{format_list(headings, 20) or 'none'}."
            )
        return cells_under(clips, found)

    def _labelled_sentences(self, sentences: Keys) -> list[tuple[str, str]]:
        """Each sentence with its label, but for the given test rows, which choose nothing."""
        rows = zip(sentences, self.labels, self.data.column("split"), strict=True)
        return [
            (words, label) for words, label, split in rows if words and label and split != "test"
        ]


def _are_uninformative(pairs: list[tuple[str, str]]) -> bool:
    """Whether most clips repeat a sentence, and two that share one agree on the label only by
    chance. Agreement is Fleiss' kappa.
    """
    times = Counter(sentence for sentence, _ in pairs)
    repeated = [pair for pair in pairs if times[pair[0]] > 1]
    sizes = Counter(label for _, label in repeated)
    if 2 * len(repeated) <= len(pairs) or len(sizes) < 2:
        return False
    agreed = sum(n * (n - 1) / (times[words] - 1) for (words, _), n in Counter(repeated).items())
    chance = sum(size**2 for size in sizes.values()) / len(repeated) ** 2
    return (agreed / len(repeated) - chance) / (1 - chance) < MIN_AGREEMENT
