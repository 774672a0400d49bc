"""Saves class folders for the demo: corners of two of scikit-image's photographs."""

import sys
from pathlib import Path

from PIL import Image
from skimage import data
from torchvision.transforms.functional import five_crop

for name, pixels in {"cat": data.chelsea(), "coffee": data.coffee()}.items():
    folder, picture = Path(sys.argv[1], name), Image.fromarray(pixels)
    folder.mkdir(parents=True, exist_ok=True)
    for number, crop in enumerate(five_crop(picture, [picture.height * 4 // 5, picture.width * 3 // 4])[:4]):
        crop.save(folder / f"{number}.png")
