"""The CPU time and memory that grouping and decoding take on a folder of classes, with no cache.

python -m benchmarks.grouping FOLDER IMAGE_SIZE
"""

import resource
import sys
import tempfile
import time

from multiverse_jax.config import make_config
from multiverse_jax.data.loading import training_entry, training_source
from multiverse_jax.data.splitting import split_for_training


def main(folder: str, image_size: int) -> None:
    with tempfile.TemporaryDirectory() as cache:
        config = make_config({}).data
        config.update(name="custom", path=folder, cache_dir=cache, fit="crop")
        config.update(image_size=image_size, channels=3, pixel_range=(0, 65535))
        source = training_source(config)
        for name, step in (("Grouping", split_for_training), ("Decoding", training_entry)):
            start = time.process_time()
            step(source, config)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(f"{name}: {time.process_time() - start:.1f} s, with a peak of {peak:.2f} GB")
        print(*split_for_training(source, config).found)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
