# Any word with a digit, and English numbers in words. "one" is left out, since it is so often a pronoun.
number:
  pattern: '\d'
  words: [zero, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen, fourteen, fifteen,
          sixteen, seventeen, eighteen, nineteen, twenty, thirty, forty, fifty, sixty, seventy, eighty, ninety,
          hundred, thousand, million, billion, trillion, dozen, hundreds, thousands, millions, billions, dozens]
