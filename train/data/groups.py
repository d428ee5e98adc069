"""The keys of the groups that belong in one split: recording, sentence and speaker."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.store.feature_set import FeatureSet

Keys = Sequence[str | None]
"""One for each clip. Clips with the same key form a group, and None joins no group."""

SPEAKER_COLUMNS = [
    name + suffix
    for name in ("speaker", "spk", "actor", "talker", "participant", "caller", "person", "voice")
    for suffix in ("", "id", "name")
] + ["subjectid", "clientid", "userid"]
"""As `normalize_label` spells them. Common Voice's is `client_id`."""
MIN_AGREEMENT = 0.2


class GroupKeys:
    """The keys of a store's clips. `labels` has None for a clip that is not to be learnt."""

    def __init__(self, data: FeatureSet, labels: Sequence[str | None]) -> None:
        self.data, self.labels = data, labels

    @property
    def recordings(self) -> list[Keys]:
        """By content and by name. Sources may share a name, which only makes a group larger."""
        return [self.data.column("content"), self.data.column("file")]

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
            [sentence if is_given else None for sentence, is_given in sentences],
            [id if is_given else content or id for id, content, is_given in clips],
        ]

    def groups(self, column: str | None) -> Keys:
        """Each clip's cell in `column`, which must exist; by default its speaker, if it has one."""
        key = cache(normalize_label)
        clips = self.data.column("columns")
        headings = sorted({heading for cells in clips for heading in cells})
        wanted = [key(column)] if column else []
        if not column or (wanted == ["speaker"] and "speaker" not in map(key, headings)):
            wanted = SPEAKER_COLUMNS
        found = [heading for name in wanted for heading in headings if key(heading) == name]
        if column and not found:
            raise MintoodError(
                f"{self.data.name} has no column {column!r} to group by. Its other columns are: "
                f"{format_list(headings, 20) or 'none'}."
            )

        def cell(cells: Mapping[str, str]) -> str | None:
            return next((key(cells[heading]) for heading in found if cells.get(heading)), None)

        return [cell(cells) for cells in clips] if found else [None] * len(clips)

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
