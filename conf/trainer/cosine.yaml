# A learning rate that falls to zero along half a cosine.
schedule: cosine
