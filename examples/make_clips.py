"""Make the example clips: a drawn face, speaking in espeak-ng's synthetic voices.

The sentences were written and labelled by a language model. Needs espeak-ng on the PATH:

    python examples/make_clips.py
"""

import csv
import subprocess
import tempfile
import wave
from pathlib import Path

import imageio_ffmpeg
import numpy as np

INTENTS = {
    "greet": """Hello there|Good morning|Hi, nice to meet you|Hey, how are you|
        Good evening everyone|
        Hello, good to see you|Hi there, how is it going|Good afternoon|Hey, welcome back|
        Morning, how are you today|Hello everyone|Hi, long time no see|Hey there|
        Nice to see you again|Hello, how have you been|Hi, welcome|Good morning to you all|
        Hey, good to meet you|Hello, my friend|Hi, how are things|Good evening, how are you|
        Hey everyone, welcome|Hello again|Hi, great to see you|Good afternoon, everyone|
        Hello, nice to see you|Hey, how is your day|Hi, good morning""",
    "thank": """Thank you so much|Thanks a lot|I really appreciate it|Thanks for your help|
        Thank you for coming|I am very grateful|Many thanks to you|Thanks, that was kind|
        Thank you for the gift|I appreciate your time|Thanks for everything|Thank you, my friend|
        I am grateful for your support|Thanks for waiting|Thank you for listening|Much appreciated|
        Thanks so much for the ride|I cannot thank you enough|Thank you very much indeed|
        Thanks for the advice|I truly appreciate that|Thank you for dinner|Thanks again|
        We are so grateful to you|Thank you for your patience|Thanks, I appreciate it|
        Thank you all|Thanks for the good work""",
    "apologise": """I am so sorry|Sorry about that|Please forgive me|I apologise for the delay|
        Sorry, that was my fault|My apologies|I am sorry I was late|Forgive me, I was wrong|
        I owe you an apology|Sorry for the trouble|I did not mean it, sorry|I am really sorry|
        Please accept my apology|Sorry, I forgot|I apologise for my mistake|Sorry to bother you|
        I am sorry for shouting|That was my mistake, sorry|I am terribly sorry|Sorry for the mess|
        I apologise to you all|Forgive me for being rude|Sorry I missed your call|
        My apologies for the noise|I am sorry I hurt you|Sorry, my mistake|
        I do apologise|Please forgive my error""",
    "ask for help": """Can you help me|I need some help|Could you give me a hand|
        Please help me with this|
        Can someone help me|I could use your help|Would you help me carry this|Help me, please|
        Could you show me how|I need your assistance|Can you help me find my keys|
        Will you give me a hand|I am stuck, can you help|Could someone assist me|
        Please help me fix it|Can you help with the boxes|I need help with my homework|
        Would you mind helping me|Can you give me a hand here|Could you help me out|
        I need a little help here|Please can you assist me|Can anybody help us|
        Will you help me move this|Could you help me with the door|I really need your help|
        Can you help me understand this|Help me lift this, please""",
}
UNKNOWN = """The train leaves at nine|Bananas are rich in potassium|It will rain on Tuesday|
    The museum has three floors|Paris is the capital of France|Our team scored twice|
    The oven is still hot|Prices went up last year"""
NEW = {"thanks.mp4": "Thanks for all your hard work", "weather.mp4": "The river froze last winter"}
SPLITS = ["train"] * 18 + ["dev"] * 6 + ["test"] * 4
VOICES = ["en-us", "en-gb", "en-us+f3", "en-gb+f2", "en-gb-scotland", "en-us+m3"]
SIDE, FPS = 96, 10


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in text.split("|")]


def draw_face(openings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(frames, SIDE, SIDE, 3), with the mouth as open as each of `openings`, from 0 to 1."""
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]  # type: ignore[misc]
    frames = np.empty((len(openings), SIDE, SIDE, 3), np.uint8)
    frames[:] = rng.integers(40, 140, 3)
    frames[:, x**2 + y**2 < 0.6] = rng.integers(170, 250, 3)
    frames[:, (abs(x) - 0.28) ** 2 + (y + 0.2) ** 2 < 0.008] = 20
    for frame, opening in zip(frames, openings, strict=True):
        frame[(x / 0.3) ** 2 + ((y - 0.35) / (0.03 + 0.15 * opening)) ** 2 < 1] = 60, 10, 10
    return frames


def make_clip(path: Path, sentence: str, rng: np.random.Generator) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=".wav") as speech:
        voice = ["-v", rng.choice(VOICES), "-s", rng.integers(140, 180), "-p", rng.integers(35, 65)]
        subprocess.run(["espeak-ng", *map(str, voice), "-w", speech.name, sentence], check=True)
        with wave.open(speech.name) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
            step = sound.getframerate() // FPS
        loudness = samples[: len(samples) // step * step].reshape(-1, step).std(1)
        picture = f"-f rawvideo -pix_fmt rgb24 -s {SIDE}x{SIDE} -r {FPS} -i -"
        small = "-pix_fmt yuv420p -crf 30 -ar 16000 -b:a 24k -bitexact"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *picture.split()]
        command += ["-i", speech.name, *small.split(), str(path)]
        subprocess.run(
            command, input=draw_face(loudness / loudness.max(), rng).tobytes(), check=True
        )


def main() -> None:
    folder, rng = Path(__file__).parent, np.random.default_rng(0)
    rows = [
        (sentence, label, split)
        for label, text in INTENTS.items()
        for sentence, split in zip(sentences(text), SPLITS, strict=True)
    ]
    rows += [(sentence, "UNK", "test") for sentence in sentences(UNKNOWN)]
    named = [(f"{number:03}.mp4", *row) for number, row in enumerate(rows)]
    for name, sentence, *_ in named:
        make_clip(folder / "clips" / name, sentence, rng)
    with (folder / "clips/metadata.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [("file_name", "text", "label", "split"), *named]
        )
    for name, sentence in NEW.items():
        make_clip(folder / "new" / name, sentence, rng)
        (folder / "new" / name).with_suffix(".txt").write_text(f"{sentence}\n")


if __name__ == "__main__":
    main()
