"""Name what a picture shows, with ResNet-18:  python examples/classify_picture.py [PICTURE]"""

import sys

import models
import numpy as np
from PIL import Image, ImageOps
from timm.data import ImageNetInfo

from onnx_plaidml import backend

if len(sys.argv) > 1:
    picture = ImageOps.exif_transpose(Image.open(sys.argv[1])).convert("RGB")
else:
    print("No picture was given, so here is a pattern of black and white squares.")
    squares = np.random.default_rng(0).random((15, 15)) > 0.25
    picture = Image.fromarray(np.kron(squares, np.pad(np.ones((14, 14), bool), (0, 1))))
    picture = picture.convert("RGB")

pixels = np.asarray(ImageOps.fit(picture, (224, 224))) / 255
pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

rep = backend.prepare(models.path_of("resnet18"), dimensions={"batch": 1}, progress=True)
[[scores]] = rep.run(pixels.transpose(2, 0, 1)[None])

chances = np.exp(scores - scores.max())
chances /= chances.sum()
for label in np.argsort(-chances)[:5]:
    print(f"{chances[label]:6.1%}  {ImageNetInfo().index_to_description(label)}")
