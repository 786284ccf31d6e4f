"""Cases for tuning, from many kinds of business. The texts and their labels are model-labelled."""

SENTENCES = """\
Good morning, how can I help? > Yeah, my boiler's making this sort of | banging noise at night.
What's the name on the booking? > It should be under Okafor.
When did you last use the card? > That would have been | Sunday, at the petrol station.
How many in your party? > Six adults and, uh | two little ones.
Thanks for calling, what do you need? > Do you guys fix cracked tablet screens?
Can I have your postcode? > It's L S seven | four D P.
Is there anything else? > No, you've been very helpful, cheers.
What's the reason for the return? > The sleeves are way too long on me.
Riverside Vets, how can I help? > Our spaniel's been off her food since | about Wednesday.
Would ten fifteen suit you? > Ooh, I'm at work then | is there anything after five?
How much would you like to pay today? > Let's do | a hundred and twenty dollars.
What can I do for you? > I'd like to freeze my gym membership for August.
Which medication is it for? > The blood pressure one, um | amlodipine, I think it's called.
Shall I text you a confirmation? > Yes please, to this number.
What are you calling about today? > I got a letter saying that I | owe you money, apparently.
Where are we picking you up? > Outside the library on | Chestnut Avenue.
So that's the thirteenth of May? > No, sorry, the thirtieth.
Hello, how may I help you? > Hi, is it too late to | change the topping on my pizza?
What make is the car? > It's a Subaru Outback | twenty seventeen.
Have you tried restarting the router? > Three times now, and it's still blinking orange.
Tell me briefly why you're calling. > Somebody's taken my recycling bin.
What's your date of birth? > Ninth of November | nineteen sixty-eight.
Would you like a refund or a replacement? > Hmm, I suppose I'd rather | just have the money back.
Front desk, how can I help? > Could we get some extra towels in room | four twelve?
Who do you normally see? > Doctor, uh | Patel, the younger one.
Is this a good number to reach you on? > Mornings it is, yeah.
You're through to bookings, go ahead. > How much is a return to Aberdeen on Saturday?
Can you describe the bag? > It's navy, with wheels and a | yellow ribbon on the handle.
Was anyone hurt? > No, thank goodness, just a bit shaken.
What can we help with? > So my daughter's starting swimming lessons and | we never got the schedule.
What's the order number? > Hang on, it says | five eight two, double nine.
Do you want to add breakfast? > Depends what it costs, really.
How can I direct your call? > Whoever deals with, like | commercial leases, please.
Why would you like to cancel? > We're moving overseas | and we won't need it anymore.
Window or aisle? > Aisle, near the front if possible.
Hi there, what do you need today? > I've locked myself out of my online account again.
What does the meter read? > Zero three seven | one six.
What should the card say? > Happy retirement, Maureen, from | all of us upstairs.
Good afternoon, how can I help? > Are you open on the bank holiday?
The engineer can come on Monday. > Monday? But I've got no | hot water at all.
Which size unit do you need? > Big enough for a couch and | maybe twenty boxes.
Is that everything for today? > That's it, have a good one.
Welcome, how can I assist? > I was wondering whether you | do gluten-free wedding cakes.
Could you spell the surname? > Sure, it's K O W | A L S K I.
Do you have insurance? > I do, through my husband's employer.
What's the call regarding? > You've charged me twice for | the same oil change.
Where should the driver leave it? > Round the side, behind the green gate.
How long has it been leaking? > Oh gosh, probably | two or three weeks now.
Hello, what can I do for you? > Can I speak to an actual person, please?
Which showing would you like? > The seven thirty | no, wait, the later one.
Your balance is eighty-four pounds. > That doesn't sound right, I paid it last week.
Thanks for holding, how can I help? > Yeah, hi, I need a quote for | getting a tree taken down.
What's your email address? > It's Rosa dot Lindqvist at | outlook dot com.
Is it for collection or delivery? > We'll come and get it.
Salon reception, how can I help? > I'm running about | fifteen minutes late, I'm so sorry.
Which tooth is bothering you? > Bottom left, right at the back | especially with cold drinks.
Would you like to join the waiting list? > Go on then, might as well.
How may I help today? > My parcel says delivered, but | there's nothing on the porch.
How many nights will you be staying? > Just the two.
What's your monthly budget? > We can't really go above, um | eighteen hundred.
What brings you to us today? > I think I left my glasses in one of your cabs.
What error do you see? > Something about the payment method being | not supported in this region.
Can I book that in for you? > Let me check with my wife and | ring you back tomorrow.
Go ahead, I'm listening. > What documents do I need to bring to | open a savings account?
Are you the account holder? > No, I'm her son, I handle her bills.
When would you like to drop it off? > Would first thing Thursday | be any good?
City parking office, how can I help? > I wanna dispute a ticket I got downtown.
Which plan are you on at the moment? > The, uh | family one with unlimited data.
Any allergies we should know about? > One of us can't have shellfish | or sesame.
I've cancelled that for you. > Great, and when will the deposit come back?
What would you like to do? > Renew my library books, if | nobody else has reserved them.
What's the new address? > Forty-one Harbor Lane, apartment | three B.
Did that solve the problem? > Well, kind of, the picture's back but | there's still no sound.
Hi, how can I help you? > Just checking if my suit's ready yet.
Where have you broken down? > On the motorway, just past | junction nineteen, heading north.
How old is the child? > She'll be four in January.
Good evening, what can I do for you? > Our flight's been cancelled, so we | won't need the car tonight.
Which colour did you want? > The grey, please | the darker of the two.
School office, how can I help? > Hi, Theo won't be in today, he's got | a stomach bug.
You're all set for Tuesday. > Lovely, thanks ever so much | bye now.
"""

ANSWERS = {
    "Is that correct?": "Yes No Correct Yep",
    "Which day would you like?": "Wednesday Saturday Tomorrow",
    "How many tickets do you need?": "Two Five Eight",
    "What's your last name?": "Henderson Murphy",
    "Which city are you travelling to?": "Denver Bristol",
    "Morning or afternoon?": "Morning Either",
    "Which department do you need?": "Billing Repairs",
    "What size would you like?": "Medium Large",
    "Shall I send you a reminder?": "Sure Please",
    "Which month does it expire?": "October April",
}

BACKCHANNELS = (
    "[[ mˈhmː ]]",
    "Yeah",
    "Okay",
    "[[ ʌˈhʌ ]]",
    "Right",
    "[[ mˈhmː ]]",
    "Yeah",
    "[[ ˈmːː ]]",
    "Okay",
    "I see",
    "[[ ʌˈhʌ ]]",
    "Yeah",
    "[[ mˈhmː ]]",
    "Sure",
    "Yes",
    "Oh, okay",
    "[[ ˈmːː ]]",
    "Yeah",
    "Right",
    "[[ mˈhmː ]]",
    "Got it",
    "Yep",
    "[[ ʌˈhʌ ]]",
    "Okay",
    "Yeah, yeah",
    "[[ mˈhmː ]]",
    "All right",
    "Oh",
    "Yeah",
    "Great",
)

INTERRUPTIONS = (
    "Wait",
    "Sorry, what time on Saturday",
    "Hang on a second",
    "No, I meant the other branch",
    "Stop",
    "Actually, I'm coming by bus",
    "Can you say that again",
    "Yeah, I know all that, I just need to change my appointment",
    "Excuse me",
    "Hold on, let me grab a pen",
    "Is the parking free",
    "Okay, but what about Sundays",
    "No, no",
    "Sorry to cut you off, but is there a disabled space near the door",
    "Slow down, please",
    "That's not what I asked",
)

COUGHS = 20
