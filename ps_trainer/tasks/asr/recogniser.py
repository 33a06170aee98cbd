"""Transcribing files with an export of a CTC model: many at a time, and each of any length in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ps_trainer.config.settings import LONGEST_RECORDING_SECONDS, DecoderSettings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Floats, UnusableAudio, too_long
from ps_trainer.data.clips import Clip, Progress
from ps_trainer.data.plan import batches_by_length
from ps_trainer.data.segmentation import Pacing, Segment, split_at_pauses
from ps_trainer.data.timed_text import Transcript, Utterance, Word
from ps_trainer.data.transcripts import is_wide
from ps_trainer.export import saved_model
from ps_trainer.tasks.asr import ctc
from ps_trainer.tasks.asr.alignment import DoesNotFit, align
from ps_trainer.tasks.asr.decoding import Decoding
from ps_trainer.tasks.audio_task import padded

_POOL_SECONDS = 240.0  # of audio that waits, to be sorted into batches
_BATCH_SIZE, _BATCH_SECONDS = 32, 60.0
_WORD_SECONDS, _SENTENCE_SECONDS = 0.5, 6.0  # of a training clip, where the export does not say
_LONGEST_GAP_IN_A_WORD = 1.5  # seconds. Music or noise can hide a pause from the segmentation


class _Heard(NamedTuple):
    """A segment, as the model heard it."""

    start: float
    end: float
    scores: Floats  # log probabilities, frames x classes


class Recogniser:
    def __init__(self, folder: Path, settings: DecoderSettings, mean_clip_seconds: float | None = None) -> None:
        """`mean_clip_seconds` is of the clips that the model was trained on, where that is known."""
        self._model = saved_model.load(folder)
        metadata = self._model.functions["metadata"]()
        self._rate, self._frame_seconds = int(metadata["sample_rate"]), float(metadata["frame_seconds"])
        self.alphabet = Alphabet(label.decode() for label in metadata["alphabet"].numpy())
        labels = self.alphabet.labels
        # A model of isolated words has no space either, but a pause still ends a word.
        self._between_words = "" if " " not in labels and any(is_wide(label[0]) for label in labels) else " "
        self._spaces = self.alphabet.spell(self._between_words)
        knows_only_words = " " not in labels and self._between_words
        usual_seconds = _WORD_SECONDS if knows_only_words else _SENTENCE_SECONDS
        self._pacing = Pacing.for_clips_of(mean_clip_seconds or usual_seconds)
        path = settings.lm_binary_path
        self._decoding = Decoding(path, labels, settings, None) if path else None

    def transcribe(self, clips: Iterable[Clip], progress: Progress = lambda _: None) -> Iterator[Transcript]:
        """A transcript for each clip, in order."""

        def add(transcript: Transcript, heard: _Heard) -> None:
            if words := self._recognised(heard):
                transcript.utterances.append(Utterance(heard.start, heard.end, words, self._between_words))

        return (transcript for _, transcript in self._listen(clips, progress, add))

    def align(self, clips: Iterable[Clip], fold: Callable[[str], str], progress: Progress) -> Iterator[Transcript]:
        """Times for the words of each clip's own text, which keep their spelling. `fold` gives the model's."""
        segments: dict[int, list[_Heard]] = {}

        def add(transcript: Transcript, heard: _Heard) -> None:
            if heard.start - transcript.part.start > LONGEST_RECORDING_SECONDS:
                transcript.error = str(too_long(transcript.audio, LONGEST_RECORDING_SECONDS))
            else:
                segments.setdefault(id(transcript), []).append(heard)

        for clip, transcript in self._listen(clips, progress, add):
            heard = segments.pop(id(transcript), [])
            try:
                if not transcript.error:
                    transcript.utterances = self._aligned(heard, clip.text, fold)
            except DoesNotFit:
                transcript.error = f"{clip.audio} holds too little speech for its transcript, or other speech"
            yield transcript

    def close(self) -> None:
        if self._decoding:
            self._decoding.close()

    def _listen(
        self, clips: Iterable[Clip], progress: Progress, add: Callable[[Transcript, _Heard], None]
    ) -> Iterator[tuple[Clip, Transcript]]:
        """Yields each clip once `add` has had all its segments."""
        waiting: deque[tuple[Clip, Transcript]] = deque()
        pool: list[tuple[Transcript, Segment]] = []
        pooled = 0

        def empty_the_pool() -> Iterator[tuple[Clip, Transcript]]:
            for (transcript, (start, samples)), scores in zip(pool, self._scores(pool), strict=True):
                start += transcript.part.start
                if not transcript.error:
                    add(transcript, _Heard(round(start, 3), round(start + len(samples) / self._rate, 3), scores))
            pool.clear()
            yield from (waiting.popleft() for _ in range(len(waiting)))

        for clip in clips:
            transcript = clip.begin()
            try:
                for segment in split_at_pauses(clip.blocks(self._rate, transcript, progress), self._rate, self._pacing):
                    pool.append((transcript, segment))
                    if (pooled := pooled + len(segment.samples)) > _POOL_SECONDS * self._rate:
                        pooled = 0
                        yield from empty_the_pool()
            except UnusableAudio as problem:
                transcript.utterances, transcript.error = [], str(problem)
            waiting.append((clip, transcript))
        yield from empty_the_pool()

    def _scores(self, pool: list[tuple[Transcript, Segment]]) -> list[Floats]:
        found: dict[int, Floats] = {}
        clips = [self._model.functions["features"](segment.samples)["features"].numpy() for _, segment in pool]
        samples = np.array([len(segment.samples) for _, segment in pool])
        for places in batches_by_length(samples, _BATCH_SIZE, _BATCH_SECONDS * self._rate) if pool else ():
            outputs = self._model.functions["batch"](*padded([clips[place] for place in places]))
            each = outputs["logits"].numpy().swapaxes(0, 1)
            for place, logits, length in zip(places.tolist(), each, outputs["lengths"].numpy(), strict=True):
                shifted = logits[:length] - logits[:length].max(axis=1, keepdims=True)
                found[place] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return [found[place] for place in range(len(pool))]

    def _words_of(self, text: str) -> list[str]:
        """In a script without spaces, each character is a word."""
        return text.split() if self._between_words else [each for each in self.alphabet.split(text) if each.strip()]

    def _recognised(self, heard: _Heard) -> list[Word]:
        labels, search = self.alphabet.labels, self._decoding and self._decoding.search
        text = search.text(heard.scores) if search else ctc.greedy_text(heard.scores, labels)
        spelt = [self.alphabet.spell(word) for word in self._words_of(text)]
        spans, words = iter(align(heard.scores, list(itertools.chain(*spelt)), self._spaces)), []
        for own in spelt:
            frames = list(itertools.islice(spans, len(own)))
            gaps = ((start - end) * self._frame_seconds for (_, end), (start, _) in itertools.pairwise(frames))
            cuts = [0, *(place for place, gap in enumerate(gaps, 1) if gap > _LONGEST_GAP_IN_A_WORD), len(own)]
            for piece in itertools.starmap(slice, itertools.pairwise(cuts)):
                words.append(self._timed(ctc.spelt(own[piece], labels), heard, own[piece], frames[piece]))
        return words

    def _aligned(self, segments: list[_Heard], text: str, fold: Callable[[str], str]) -> list[Utterance]:
        """A word that the model cannot spell, such as a number, takes no time, and has a confidence of 0."""
        words = self._words_of(text)
        spelt = [[label for label in self.alphabet.spell(fold(word)) if label not in self._spaces] for word in words]
        if not segments or not any(spelt):
            raise DoesNotFit
        firsts = np.cumsum([0, *(len(heard.scores) for heard in segments)])
        scores = np.concatenate([heard.scores for heard in segments])
        spans = iter(align(scores, list(itertools.chain(*spelt)), self._spaces))
        found: list[list[Word]] = [[] for _ in segments]
        place, reached = 0, segments[0].start
        for word, own in zip(words, spelt, strict=True):
            if frames := list(itertools.islice(spans, len(own))):
                place = int(np.searchsorted(firsts, frames[len(frames) // 2][0], "right")) - 1
                inside = np.clip(
                    np.array(frames) - firsts[place], [0, 1], len(segments[place].scores) - np.array([1, 0])
                )
                found[place].append(self._timed(word, segments[place], own, inside.tolist()))
                reached = found[place][-1].end
            else:
                found[place].append(Word(word, reached, reached, 0.0))
        each = zip(segments, found, strict=True)
        return [Utterance(heard.start, heard.end, own, self._between_words) for heard, own in each if own]

    def _timed(self, word: str, heard: _Heard, labels: list[int], frames: list[tuple[int, int]]) -> Word:
        start, end = (min(heard.end, heard.start + at * self._frame_seconds) for at in (frames[0][0], frames[-1][1]))
        least = min(heard.scores[slice(*span), label].max() for label, span in zip(labels, frames, strict=True))
        return Word(word, round(start, 3), round(end, 3), round(float(np.exp(least)), 3))
