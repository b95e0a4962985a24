# Both faces of an HV detector.
channels: [AS1, BS1, CS1, DS1, ES1, FS1, AS2, BS2, CS2, DS2, ES2, FS2]
