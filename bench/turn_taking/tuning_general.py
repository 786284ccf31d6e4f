"""Cases for tuning, from callers to many businesses. The texts and their labels are model-labelled."""

SENTENCES = """
Hi, I ordered a lamp last week and | it still hasn't arrived.
I'm trying to find out | when my car will be ready.
We'd like a table for | six people on Saturday.
My internet has been | really slow since the weekend.
Yeah, so I got this email saying | my account was locked.
Can I get a large pizza with, um | mushrooms and olives?
There's water coming through | the kitchen ceiling.
I was charged twice | for the same order.
Would it be possible to | check in a bit early?
My dog hasn't eaten since | yesterday morning.
I'm flying to Denver on Thursday, but | I need a later flight.
Do you still sell those | little blue batteries?
I spoke to someone earlier who | said they'd call me back.
How much would it cost to replace | a cracked screen?
What's the address? > It's forty two | Maple Avenue.
What's your phone number? > Four one five | five five five, two six eight one.
Can I take your name? > Sure, it's | Karen Mitchell.
When would you like it delivered? > Maybe sometime | after lunch.
What seems to be the trouble? > Well, the boiler keeps | switching itself off.
Why are you returning it? > The shoes are nice, they're just | a little too small.
Which room would you like? > I think we'll take the, uh | one with the balcony.
Is there anything else? > Actually, could you also | update my email address?
When did you notice it? > I came home from work | and the door wouldn't open.
Are you open on Sundays?
My package never showed up.
I want to pay my electric bill.
Can I talk to someone about a refund?
Where do I drop off the keys?
What's the address? > Nineteen Station Road.
When would you like to come in? > Tomorrow afternoon would be great.
Is there anything else? > No, that's everything, thanks.
"""
ANSWERS = {
    "Is that the right address?": "Yes No Yeah",
    "Would you like a receipt?": "Please Nope Absolutely",
    "What size would you like?": "Large Medium Small",
    "Is that for pickup or delivery?": "Delivery Pickup",
    "How many nights are you staying?": "Two Five Eleven",
    "Which month was that?": "March October",
    "How would you like to pay?": "Cash Card",
    "Which city are you flying from?": "Boston Chicago",
}
BACKCHANNELS = (
    "[[ əmhˈʌm ]]", "[[ ˈʌhʌ ]]", "[[ mˈːhm ]]", "[[ ˈɑː ]]", "Yep", "Okay", "Yeah", "Oh right", "Great",
    "Okay, cool",
)  # fmt: skip
INTERRUPTIONS = (
    "Wait", "No no", "Stop", "Hang on a second", "Sorry, what", "What about Saturday",
    "Yeah, but I can't drive", "Can I speak to a person", "Actually, never mind", "Hello",
    "I already know that", "Say that again",
)  # fmt: skip
COUGHS = 10
