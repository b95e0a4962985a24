# A convolution over each channel, then a GRU across the channels.
kind: conv_gru
