# An HV detector as Minnesota rewired it: the digitiser's channel numbers run from AS1 to FS2.
channels: [AS1, BS1, CS1, DS1, ES1, FS1, AS2, BS2, CS2, DS2, ES2, FS2]
inputs: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
