"""More cases for tuning, in the proportions of the held-out ones. Texts and labels are model-labelled."""

SENTENCES = """\
How can I help? > Hi, my boiler's making this sort of | banging noise at night.
What's the make of the car? > It's a Subaru, a twenty nineteen | Forester.
Which day suits you? > I could probably do | Wednesday after lunch.
Can I take your surname? > Yes, it's Pemberton.
Thanks for calling, what do you need? > I was wondering whether you guys | deliver on Sundays.
What's the delivery address? > Forty-two | Larkspur Drive, apartment six.
Is that everything? > Yep, that's it, thanks so much.
How many will be dining? > There'll be five of us | and a high chair, please.
What can I do for you today? > I've locked myself out of my online account.
Which medication is it? > It's the blood pressure one, um | amlodipine.
Why are you cancelling? > Well, we're moving house and | there's no branch near the new place.
Shall I text you a confirmation? > Yes, please do.
Good morning, how may I help? > Could you tell me how much | a full valet costs?
What's your date of birth? > The ninth of August | nineteen seventy-four.
Hello, you're through to reservations. > Do any of your rooms have a bathtub?
How much would you like to pay? > Let's do, uh | a hundred and fifty today.
I have you down for ten thirty. > No, sorry, I said half past two.
What's wrong with your pet? > She's been limping since | Saturday, I think it was.
Go ahead, I'm listening. > Yeah, so I got a letter saying | my policy's about to lapse.
Would you like the morning or the afternoon? > Whichever's sooner, honestly.
Do you have the order number? > Hang on, it's | seven three eight, two one five.
What are you calling about? > Nobody's collected our bins for two weeks.
What size would you like? > A large, with mushrooms and, oh | green peppers.
Who's your usual dentist? > I normally see Doctor | Okafor.
Is this the best number to reach you on? > It is, but not before nine.
How can we help you today? > I need to | push my flight back by a day.
When did you notice the leak? > Last night, when I was | emptying the dishwasher.
Welcome to the library. What do you need? > Can I renew my books over the phone?
Did restarting the router help? > Not really, the little light's still | flashing orange.
Where should the driver pick you up? > Outside the station | by the flower stall.
That comes to eighty-six dollars. > Does that include tax?
Hi there, what's the call about? > You've charged me twice for the same | tank of gas.
Which card did you lose? > The debit card, the one ending in | four four one nine.
Have you stayed with us before? > Once, a few years back.
What would you like the message to say? > Just put, um | happy retirement from all of us.
Tell me what you need. > My daughter's got a temperature, so | she won't be in school today.
Would you like to join the waiting list? > Go on then, why not.
How big is the property? > Three bedrooms, and it's roughly | fourteen hundred square feet.
Good evening, how can I help? > What time does the kitchen close tonight?
Refund or replacement? > I think I'd rather | just have the money back.
Was anyone hurt? > No, thank goodness, we're all fine.
What can I help with? > Is there someone who could look at | a cracked phone screen today?
When will you return the van? > Monday morning | unless you're open Sunday.
Can you read me the meter? > Okay, it says zero six | two nine three.
You've reached the salon. > Hiya, I'm running about ten minutes late.
Which plan are you interested in? > The, uh, the | family one with unlimited data.
Anything else I can do? > No, you've been lovely, cheers, bye.
How may I direct your call? > I'm trying to reach whoever handles | wedding bookings.
Any allergies we should know about? > My husband can't have | shellfish or sesame.
Are you the account holder? > No, I'm her son.
What seems to be the trouble? > The garage door gets halfway up and then it just | stops.
What name is the booking under? > It might be under my wife's name | Delgado.
Thanks for holding. How can I help? > I'd like to speak to a real person, please.
Where are you travelling to? > Up to Aberdeen, coming back on the | twenty-third.
The earliest slot is next Thursday. > Oh dear, have you really nothing before that?
Hello, what can we do for you? > I left a scarf there yesterday, it's kind of | dark green.
How old is the child? > He's six, well | seven next month.
Which seats would you prefer? > Somewhere near the aisle if you can.
What brings you to us today? > We're after a quote for, you know | redoing the driveway.
Can I confirm the postcode? > Yes, it's B S seven | eight Q T.
Should we leave it with a neighbor? > I'd prefer you didn't.
Hi, how can I assist? > My tracking says delivered, but | there's nothing on the porch.
What's your budget? > We don't want to go much over | twelve hundred a month.
Customer service, go ahead. > Why has my bill gone up again?
So that's two adult tickets. > Actually, make that | three, my sister's coming too.
Did the technician turn up? > He did, but he'd brought the wrong part.
What would you like to do? > Freeze my membership | just until my knee's better.
What's your email address? > It's nora dot finch at | outlook dot com.
Do you want the extended warranty? > Nah, I'm good.
Good afternoon, what's your enquiry? > Do I have to bring | any ID when I collect it?
When was your last eye test? > Gosh, it must have been | before the pandemic.
Thanks for ringing the bakery. > Hello, do you make gluten-free birthday cakes?
Where has the car broken down? > I'm on the shoulder, just past | exit thirty-one.
How was your visit? > Pretty good, apart from the wait.
How can I help this morning? > Sorry, I, I missed a call from | somebody in your billing department.
What needs altering? > A pair of trousers that need taking up.
Your appointment is confirmed. > Brilliant, and should I | avoid eating beforehand?
Which branch is nearest to you? > Probably the one on Maple Street.
What do you do for work? > I'm a nurse, mostly | night shifts at the moment.
There's a fee for late changes. > Well, nobody told me that when I booked.
"""

ANSWERS = {
    "Is that correct?": "Yes No Correct Yeah",
    "Which day would you like?": "Tuesday Saturday Tomorrow",
    "How many people is it for?": "Two Four Eleven",
    "What's your first name?": "Priya Marcus",
    "Is that for pickup or delivery?": "Pickup Delivery",
    "Which account is it?": "Savings Checking",
    "Which city are you in?": "Leeds Denver",
    "Shall I book that for you?": "Sure Please",
    "What time of day is best?": "Mornings Noon",
    "Do you need anything else?": "Nope Nothing",
}

BACKCHANNELS = (
    "[[ mˈhmː ]]",
    "Yeah",
    "Okay",
    "[[ ʌˈhʌ ]]",
    "Right",
    "[[ mˈhmː ]]",
    "Yeah",
    "[[ ˈmː ]]",
    "Okay",
    "Yes",
    "[[ ʌˈhʌ ]]",
    "I see",
    "Yeah",
    "[[ mˈhmː ]]",
    "Sure",
    "Oh, okay",
    "[[ ˈmː ]]",
    "Yep",
    "Right",
    "Got it",
    "[[ mˈhmː ]]",
    "Yeah, yeah",
    "Okay",
    "[[ ʌˈhʌ ]]",
    "All right",
    "Yeah",
    "Oh",
    "[[ mˈhmː ]]",
    "Great",
    "Okay",
)

INTERRUPTIONS = (
    "Wait",
    "Hang on a second",
    "Sorry, what time on Saturday",
    "Stop",
    "No, I meant the other branch",
    "I'm not driving, I'm coming by bus",
    "Excuse me",
    "Could you say that last bit again",
    "Yeah, but are you open right now",
    "Hold on, let me grab a pen",
    "Which entrance",
    "Okay, okay, I know where to park, I just need an appointment",
    "No, no",
    "Is the parking free",
    "Actually, can you just text me all that",
    "That's not what I asked",
)

COUGHS = 20
