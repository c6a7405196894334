"""Other people's packages at work: python programs.py NAME RESULTS [--replaced]."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np


def picture(lines, size):
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", size, "white")
    font = ImageFont.load_default(32)
    ImageDraw.Draw(image).multiline_text((10, 8), "\n".join(lines), "black", font, spacing=24)
    return image


def magika():
    import magika

    samples = Path(__file__).read_bytes(), b'{"sizes": [1, 2, 3], "name": "value"}\n' * 3
    found = list(map(magika.Magika().identify_bytes, samples))
    return [str(each.output.label) for each in found], np.array([each.score for each in found])


def rapidocr_onnxruntime():
    from rapidocr_onnxruntime import RapidOCR

    lines, _ = RapidOCR()(np.array(picture(["Tile runs on any GPU", "Invoice 2041"], (420, 130))))
    boxes, texts, scores = zip(*lines, strict=True)
    return list(texts), np.array(boxes), np.array(scores)


def ddddocr():
    import ddddocr

    picture(["k7x4p"], (120, 50)).save(file := io.BytesIO(), "PNG")
    text = ddddocr.DdddOcr(show_ad=False).classification(file.getvalue())
    boxes = ddddocr.DdddOcr(det=True, show_ad=False).detection(file.getvalue())
    return [text], np.array(boxes)


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    name = "Xenova/all-MiniLM-L6-v2"
    for file in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        hf_hub_download(name, file)
    folder = Path(hf_hub_download(name, "tokenizer.json")).parent
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    model = TextEmbedding(name, specific_model_path=str(folder))
    return [np.array(list(model.embed(["A short one.", "This sentence is a little longer."])))]


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    place = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(hf_hub_download(*place), hf_hub_download(place[0], f"{place[1]}.json"))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [part.audio_float_array for part in voice.synthesize("Hello. Good day.", without_noise)]


PROGRAMS = {f.__name__: f for f in (magika, rapidocr_onnxruntime, ddddocr, fastembed, piper)}

if __name__ == "__main__":
    name, results, *replaced = sys.argv[1:]
    if replaced:
        import onnx_plaidml

        onnx_plaidml.replace_onnxruntime()
    found = PROGRAMS[name]()
    whose = sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]
    Path(results).write_bytes(pickle.dumps((whose, found)))
