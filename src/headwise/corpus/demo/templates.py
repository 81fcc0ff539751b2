"""The sentences that demo stories are made of.

`[a|b]` is a choice. `{slot}` is filled once per story, and `{?slot}` anew each time, which makes a distractor.
A word is a noun unless it is a function word or is marked: /V verb, /J adjective, /R adverb, /T particle.
"""

from typing import NamedTuple


class Fact(NamedTuple):
    """Ways in which an article may state a fact, and its summary's, whose wording no model can foresee."""

    article: tuple[str, ...]
    summary: str


class Story(NamedTuple):
    facts: tuple[Fact, ...]
    background: tuple[str, ...]


STORIES = (
    Story(
        (
            Fact(
                (
                    "{org} [agreed/V|decided/V] on {day} to/T buy/V its [smaller/J|old/J] rival {org2} .",
                    "{org2} will/V be/V sold/V to {org} , the board [said/V|confirmed/V] on {day} .",
                ),
                "{org} [buys/V|acquires/V|takes/V over/T] [|its rival] {org2} .",
            ),
            Fact(
                (
                    "The [merged/J|new/J] company will/V be/V run/V by {person} from offices in {place} .",
                    "{person} moves/V to {place} to/T take/V charge of the combined/J business .",
                ),
                "{person} will/V [lead/V|run/V|head/V] the [firm|company|business] from {place} .",
            ),
        ),
        (
            "Shares in {?org} [rose/V|fell/V] {?number} percent in [early/J|late/J] trading .",
            "{?person} , an analyst at {?org} , had/V expected/V a higher/J offer .",
            "An earlier/J bid by {?org} collapsed/V in {?month} .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "A [violent/J|sudden/J|severe/J] {hazard} struck/V {place} on {day} and damaged/V {number} homes .",
                    "In {place} , {number} homes were/V [badly/R|partly/R] damaged/V by the {hazard} on {day} .",
                ),
                "{hazard} [damages/V|hits/V|wrecks/V] {number} [homes|houses] in {place} .",
            ),
            Fact(
                (
                    "{org} is/V [sending/V|bringing/V] {goods} to families who fled/V to {place2} .",
                    "Those who escaped/V to {place2} will/V [soon/R|now/R] receive/V {goods} from {org} .",
                ),
                "{org} [sends/V|delivers/V|rushes/V] {goods} to [|families in] {place2} .",
            ),
        ),
        (
            "The road to {?place} stayed/V open/J , and {?place} was/V spared/V .",
            "{?person} remembers/V a similar/J {?hazard} {?number} years ago/R .",
            "Forecasters at {?org} expect/V calmer/J weather by {?day} .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "Voters in {place} [chose/V|elected/V] {person} as their next/J {office} on {day} .",
                    "{person} will/V be/V the new/J {office} of {place} after a [close/J|bitter/J|long/J] race .",
                ),
                "{person} [is/V elected/V|becomes/V|wins/V the race for] {office} of {place} .",
            ),
            Fact(
                (
                    "The loser , {person2} , [quickly/R|finally/R] conceded/V after trailing/V by {number} votes .",
                    "A margin of {number} votes was/V enough/J to/T defeat/V {person2} .",
                ),
                "{person2} [loses/V|is/V beaten/V|falls/V short/R] by {number} votes .",
            ),
        ),
        (
            "{?person} left/V the race in {?month} and backed/V nobody .",
            "Turnout was/V [higher/J|lower/J] than in {?place} , where/R {?number} people voted/V .",
            "Observers from {?org} called/V the count [fair/J|slow/J|orderly/J] .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "{team} beat/V {team2} on {day} to/T win/V the {event} for the first/J time .",
                    "The {event} ended/V with a [narrow/J|heavy/J] defeat for {team2} at the hands of {team} .",
                ),
                "{team} [wins/V|takes/V|claims/V] the {event} against {team2} .",
            ),
            Fact(
                (
                    "The [decisive/J|winning/J] goal came/V from {person} after {number} minutes .",
                    "With {number} minutes played/V , {person} [calmly/R|suddenly/R] found/V the net .",
                ),
                "{person} [scores/V|settles/V the match|nets/V the winner] after {number} minutes .",
            ),
        ),
        (
            "{?person} missed/V the match with an injured/J [knee|ankle|shoulder] .",
            "Last/J season , {?team} took/V the {?event} in {?place} .",
            "About/R {?number} {?people} fans travelled/V from {?place} .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "Police [arrested/V|detained/V] {person} in {place} on suspicion of {crime} .",
                    "{person} , who is/V suspected/V of {crime} , was/V caught/V on {day} near {place} .",
                ),
                "{person} is/V [held/V|arrested/V|caught/V] in {place} [over|for] {crime} .",
            ),
            Fact(
                (
                    "Prosecutors say/V the scheme cost/V {org} [nearly/R|about/R] {number} million dollars .",
                    "Some {number} million dollars went/V missing/J from the accounts of {org} .",
                ),
                "{org} [lost/V|is/V missing/V|was/V cheated/V of] {number} million dollars .",
            ),
        ),
        (
            "A lawyer , {?person} , declined/V to/T discuss/V the case .",
            "A court in {?place} heard/V an unrelated/J charge of {?crime} in {?month} .",
            "Officers also/R questioned/V {?person} but let/V the witness go/V .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "A team led/V by {person} has/V [found/V|identified/V] an unknown/J {animal} near {place} .",
                    "The forests of {place} hide/V a [rare/J|tiny/J] {animal} , first/R seen/V by {person} .",
                ),
                "{person} [discovers/V|finds/V|reports/V] a [new/J|strange/J] {animal} near {place} .",
            ),
            Fact(
                (
                    "{org} has/V promised/V to/T pay/V for {number} more/J months of field work .",
                    "The search can/V go/V on for {number} months thanks to a grant from {org} .",
                ),
                "{org} [funds/V|pays/V for|backs/V] {number} months of [research|study] .",
            ),
        ),
        (
            "{?person} of {?org} , who took/V no part , urged/V caution .",
            "A related/J {?animal} vanished/V from {?place} long/R ago/R .",
            "The {?people} museum keeps/V {?number} older/J specimens .",
        ),
    ),
    Story(
        (
            Fact(
                (
                    "Some {number} {workers} at {org} stopped/V work on {day} in a dispute over [pay|hours] .",
                    "{org} faces/V a walkout by {number} [angry/J|tired/J] {workers} .",
                ),
                "{number} {workers} [strike/V|walk/V out/T|stop/V work] at {org} .",
            ),
            Fact(
                (
                    "The two sides will/V meet/V in {place} , with {person} as mediator .",
                    "{person} has/V been/V asked/V to/T chair/V [fresh/J|urgent/J] negotiations in {place} .",
                ),
                "{person} will/V [lead/V|chair/V|host/V] [talks|negotiations] in {place} .",
            ),
        ),
        (
            "Staff at {?org} accepted/V a raise of {?number} percent in {?month} .",
            "Deliveries of {?goods} to {?place} may/V be/V late/J .",
            "{?person} , who runs/V a shop in {?place} , fears/V a long/J winter .",
        ),
    ),
)

ANY_STORY = (
    "It has/V been/V [a busy/J|a quiet/J|an unusual/J|a hard/J] [week|month|year] in {?place} .",
    "“ [Nobody|Everyone] saw/V this coming/V , ” [said/V|wrote/V] {?person} .",
    "“ We are/V [very/R|not/T] [surprised/J|worried/J|pleased/J] , ” {?person} told/V {?people} radio .",
    "The news spread/V [quickly/R|slowly/R] from {?place} to {?place} .",
    "A spokesman for {?org} did/V not/T [answer/V|return/V] calls on {?day} .",
    "Many/J {?people} newspapers put/V the story on their front/J pages .",
    "More/J details are/V [expected/V|due/J] [before|after|during] the {?event} in {?month} .",
    "Few/J people in {?place} talked/V about anything else/R .",
    "{?person} and {?person} contributed/V to the report .",
)

FUNCTION_WORDS = {
    "DET": "a an the no some",
    "ADP": "about after against as at before by during for from in near of on over than to with",
    "PRON": "anything everyone it its nobody their this those we who",
    "CCONJ": "and but",
    "NUM": "million two",
    "PUNCT": ". , “ ”",
}
MARKS = {"V": "VERB", "J": "ADJ", "R": "ADV", "T": "PART"}
