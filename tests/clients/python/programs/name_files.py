import sys

from magika import Magika

result = [(each.output.label, each.score) for each in Magika().identify_paths(sys.argv[1:])]
