"""Train a protocol's arms on pictures of your own: python examples/your_data.py [FOLDER]

It draws a small data set in the layout that `--dataset` takes, and then does what this does:

    audit run --protocol mnist-ablations --dataset shapes --arm code --trials 1 --steps 400
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

from audit import api

work = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/your-data")
chance = random.Random(0)
for split, count in (("train", 60), ("test", 20)):
    for shape in ("ellipse", "rectangle", "line"):
        folder = work / "shapes" / split / shape
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture = Image.new("RGB", (20, 20))
            box = [chance.randint(*ends) for ends in ((1, 5), (1, 5), (14, 18), (14, 18))]
            colour = tuple(chance.randint(100, 255) for _ in "RGB")
            getattr(ImageDraw.Draw(picture), shape)(box, fill=colour)
            picture.save(folder / f"{number}.{chance.choice(['png', 'jpg'])}")

store = work / "store"
api.run("mnist-ablations", dataset=work / "shapes", arms=["code"], trials=1, steps=400, store=store)
results = api.load_results(store).query("selection == 'last'")
print(results[["data_name", "arm", "seed", "error_percent"]].to_string(index=False))
