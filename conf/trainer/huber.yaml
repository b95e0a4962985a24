# A loss that grows only linearly beyond trainer.huber_mm, so that outliers count less.
loss: huber
