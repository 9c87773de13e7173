import sys

from rapidocr import RapidOCR

page = RapidOCR()(sys.argv[1])
result = {"lines": page.txts, "scores": list(map(float, page.scores)), "boxes": page.boxes.tolist()}
