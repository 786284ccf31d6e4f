# ruff: noqa: E501
"""The cases that are reported. Never tune on them.

Their author saw neither the rules nor the training texts.
The texts and their labels are model-labelled: no person has checked them.
"""

SENTENCES = """\
Harbour office, go ahead. > We're after a berth for two nights, she's about | thirty-two foot.
Is the animal still on your property? > Yeah, it's under the porch, I can hear it.
What name is the headstone order under? > It'd be my sister's, so | Marguerite Ellison.
When did you last give blood? > Oh, it must have been | just before Easter.
County elections, how can I help? > My ballot never showed up and my husband got his last week.
What does the meter show? > Right, it says four, seven, one | zero, nine.
Why can't you serve on that date? > I'm the only one who can look after | my dad during the day.
Shall I renew all three books? > Just the gardening one, thanks.
Thanks for calling the ski school. > Hi, do you take kids as young as, um | three and a half?
What size skip do you need? > Well, it's only a bathroom we're ripping out, so | probably the small one.
Where has the vehicle stopped? > On the hard shoulder, just past | junction nineteen.
Is the piano an upright or a grand? > It's an old upright.
How may I direct your call? > I need whoever deals with | permits for food trucks.
Which child will be absent? > Theo Brandt, he's in second grade | and he's been up all night coughing.
Your balance is ninety-four dollars. > That can't be right, I paid it off on Monday.
What should the cake say? > Happy retirement, and then | Auntie Bev underneath.
Ferry bookings, what can I do for you? > Is the late crossing still going with this wind?
How many acres need spraying? > Between the two fields, I'd say | a hundred and sixty.
What was in the bag you lost? > My reading glasses, a scarf | and a set of house keys.
Would you like a text reminder? > No, I'll remember.
You've reached the tow yard. > Yeah, I think you guys have my | my daughter's Corolla.
Which language do you need an interpreter for? > Portuguese, please | Brazilian if possible.
When was the chimney last swept? > Honestly, no idea, we only moved in this summer.
I have you down for the tenth. > No, sorry, I said | the twelfth.
Pension helpline, how can I help? > I've had this letter and I don't really understand | what it wants from me.
What does the alarm panel say? > It keeps flashing, uh | zone six tamper.
Anything else today? > That's the lot, cheers, bye now.
How much would you like to donate? > Let's do | twenty-five a month.
Hello, this is the animal shelter. > Has anybody brought in a ginger cat with one white paw?
Who are you booking a visit with? > My brother, his inmate number is | eight two five five three.
What's wrong with the hearing aid? > It sort of whistles whenever I | put my hat on.
Nine holes or eighteen? > Eighteen, if we can tee off before ten.
Water company, what's the problem? > It's coming out of the tap kind of | brownish, like weak tea.
When do you travel? > We fly out on the | hang on, the sixth of February.
What will you be storing? > Mostly boxes, but there's also a | what do you call it, a futon.
Can you spell the surname? > K, O, W, A, L, S, K, I.
Box office, how can I help? > Are there any wheelchair spaces left for | the Saturday matinee?
Why are you cancelling your membership? > I just never go, to be honest with you.
Which streetlight is out? > The one right across from | the Methodist church.
How many copies of the certificate? > Two should do | no, make it three.
What are you calling about today? > Somebody's dumped a mattress in our alley again.
Have you taken lessons before? > A few, years ago, but I never | actually sat the test.
How much oil is left in the tank? > The gauge is sitting a little below | a quarter.
The locksmith can be there in two hours. > Is there really nobody any closer?
Good morning, bridal alterations. > Hiya, I was wondering whether it's too late to | have the sleeves shortened.
What kind of pest have you seen? > They're these tiny little | silvery things in the bathtub.
Which floor is the lift stuck on? > Somewhere between four and five.
Passport enquiries, go ahead. > You rejected my photo, but nobody's told me | what was wrong with it.
What was your last day of work? > They let us all go on | August twenty-ninth.
Do you want the damage waiver? > Depends, what does it actually cover?
Ranger station, how can I help? > Do we need a permit if we're only | camping the one night?
Who is the prescription for? > It's for my wife, it's her | her blood pressure tablets.
Your meals will start on Wednesday. > Oh, that's a weight off my mind, thank you.
Which lot are you bidding on? > Let me find it, it's the walnut clock | lot two hundred and eight.
Thanks for calling the food bank. > Hi, um, I've never done this before | do I need a referral?
How big is the crack in the windshield? > About as long as my hand.
What's the purpose of the loan? > We're hoping to replace the | walk-in cooler at the restaurant.
Parking services, how can I help? > I got a ticket even though my permit was | right there on the dash.
Which bin was missed? > The green one, same as last time.
How many guests are you expecting? > Seventy-ish | plus the band, if they count.
Tell me what you need. > Can I talk to an actual person, please?
Where should the driver collect you? > Round the side of the hospital, by | the dialysis unit.
What's the horse's name? > We call him Biscuit, but on his papers he's | Northern Promise.
That class is full, I'm afraid. > Could you stick me on the waiting list, then?
Admissions office, how may I help? > I wanted to check that my, uh | transcripts made it over to you.
What are you shipping? > Six pallets of | ceramic floor tile.
Is this the best number for you? > It is until Friday.
Hi, you're through to the laundrette. > One of your dryers has swallowed | about four quid of mine.
Which tax year is this about? > Not the one just gone | the one before that.
What would you like on the card? > Just put thinking of you, from all of us.
Licensing desk, what can I do for you? > Does my grandson need his own fishing license if he's twelve?
When did the panels stop generating? > I first noticed it after | that big hailstorm we had.
Are you the account holder? > No, that was my mum, she | passed away in June.
Morning or afternoon? > Whichever's quieter.
Museum information, how can I help? > I'm a teacher, and I'd like to bring | a class of twenty-eight.
Where on the body is the tattoo going? > On the inside of my | left forearm.
I'll send the form by email. > Could you post it instead? I haven't got a printer.
Housing repairs, what's happened? > The damp's come back in the little bedroom, and | now the paper's peeling off.
What's your policy number? > Okay, it starts with H, P | then six, six, four, one.
How would you rate today's call? > Eh, maybe a seven.
Transit information, go ahead. > Which bus gets me from the fairgrounds to | the, uh, community college?
What time did the noise start? > Around midnight | and it didn't let up until four.
Welcome to the recycling centre. > Do you take half-empty tins of paint?
What needs notarizing? > It's a, um | power of attorney, I think it's called.
How far along are you? > I'll be twenty weeks on Sunday.
Pawn shop, how can I help? > I left a trumpet with you and I need | a couple more days to pay.
What's the wording for the notice? > Free to a good home | two hens and a coop.
Your appointment is at the north branch. > Wait, is that the one by the stadium?
Union office, what do you need? > They've changed my shifts without asking, and I'm not sure | if that's allowed.
What suit size is he? > I want to say | forty-two long.
Can I help with anything else? > Nope, you've been great, have a good one.
Parish office, how can I help? > We'd like to see about getting our little boy | christened in the spring.
Where are you planning to dig? > Along the back fence, maybe | two feet down at most.
Hello, balloon flights. > My voucher runs out next week, can you extend it?
What error does the card reader give? > Something like | unable to reach host.
The deposit is three hundred pounds. > Blimey, okay | and do I get that back afterwards?
Passenger assistance, how can I help? > Sorry, I think I've rung the wrong number.
Does your dog get on with other dogs? > Mostly, yeah, although he can be a bit | funny around food.
What's the address of the property? > Fifty-one | Larkspur Terrace, apartment two.
When was the septic tank last pumped? > Gosh, not since | before we built the garage.
"""
ANSWERS = {
    "Which instrument are the lessons for?": "Violin Drums Clarinet Guitar",
    "In which month does your permit expire?": "January April September November",
    "What colour is the missing suitcase?": "Black Purple Silver Red",
    "How many people live at the address?": "One Three Five Six",
    "Is anyone at the property right now?": "Yes No Yeah Nope",
    "What is your relationship to the resident?": "Daughter Nephew Neighbour Husband",
    "Which city are you sailing from?": "Portsmouth Seattle Belfast Miami",
}
BACKCHANNELS = [
    "Yeah",
    "Okay",
    "Uh-huh",
    "Right",
    "Mm-hmm",
    "Yeah",
    "I see",
    "Okay",
    "Sure",
    "Mm-hmm",
    "Yep",
    "All right",
    "Uh-huh",
    "Oh, okay",
    "Yes",
    "Got it",
    "Right",
    "Yeah, yeah",
    "Okay",
    "Hmm",
    "Mm-hmm",
    "Oh, right",
    "Yeah",
    "Great",
    "Uh-huh",
    "Makes sense",
    "Okay",
    "Lovely",
    "Yeah",
    "Oh",
]
INTERRUPTIONS = [
    "Hang on a second",
    "No, that's the old address",
    "Sorry, how much",
    "Wait",
    "I've already tried that",
    "Can you slow down",
    "That's not what I asked",
    "Actually, make it Thursday",
    "Stop, stop",
    "Let me grab a pen",
    "Just put me through to someone",
    "Yeah, but I never got it",
    "Excuse me",
    "No, no, the other one",
    "Say that last bit again",
    "Okay, but what about the deposit",
]
COUGHS = 20
