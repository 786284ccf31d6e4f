# ruff: noqa: E501
"""More cases for tuning, from many kinds of business. The texts and their labels are model-labelled."""

SENTENCES = """\
Thanks for calling, what do you need today? > Yeah, my boiler's making this sort of | knocking noise whenever the heating's on.
What name is the booking under? > It should be under Patricia | Okonkwo.
Would you like a text reminder? > Yes please, that'd be handy.
How can I help? > I think I left my | reading glasses in one of your taxis.
What's the delivery address? > Forty-two Larch Avenue, apartment | six B.
How many will be dining? > Five of us, plus a baby.
Good morning, how may I help? > Are you open on the bank holiday?
When did the problem start? > Oh, it must have been | last Wednesday, right after the storm.
How much would you like to transfer? > Let's do three hundred and | seventy-five dollars.
Is there anything else? > No, you've been lovely, thanks very much.
What can I do for you? > My dog's been off his food since Sunday | and he keeps licking his paw.
Which medication do you need refilled? > The blood pressure one, um | lisinopril.
What time suits you? > Any time after the school run, really.
I have you down for Tuesday at ten. > No, sorry, I said | Thursday, not Tuesday.
You've reached the front desk. > Hi, could somebody bring a couple of extra towels up?
What's the make of the vehicle? > It's a Subaru Outback, twenty | eighteen, I believe.
Why are you cancelling? > Honestly, I just | never get round to using it.
Tell me why you're calling. > You guys charged me twice for the same pizza.
Can I have your date of birth? > The ninth of November | nineteen sixty-three.
Window or aisle? > Aisle, as near the front as possible.
How can I help you today? > I was wondering whether you could | take in a suit jacket by the weekend.
What's the best number to reach you on? > Four one five, five five five | zero one eight two.
Have you tried restarting the router? > Twice, and the light's still orange.
The engineer can come on Monday. > Hmm, is there nothing | a bit sooner than that?
Hello, what are you calling about? > So I got this letter saying my | premium's going up, and I don't understand why.
What size do you need? > A ten and a half, wide.
Was anyone hurt? > No, everybody's fine, but the | rear bumper's hanging off.
Welcome, how can I assist? > I'd like to speak to someone about | uh, refinancing our house.
Shall I use the card on file? > Actually, don't, that one's expired.
Where are you travelling to? > Edinburgh, coming back on | the Sunday evening.
What would you like to order? > Two chicken kormas, one pilau rice and | a garlic naan.
What can I help with? > How late can I drop off a rental car?
Who is your appointment with? > Doctor, oh, what's her name | Doctor Lindqvist.
Your total is eighty-six dollars. > Wait, does that include | the coupon I gave you?
Could you describe the item? > It's a navy rucksack with a broken zip.
Hi there, what's the call about? > Our bins haven't been collected for | nearly three weeks now.
What's the meter reading? > Hang on, it says | two seven four one nine.
Would you prefer a refund or a replacement? > Just the money back, thanks.
Go ahead, I'm listening. > My daughter won't be in today because | she's been up all night with a fever.
How long will you need the unit? > Probably six months | maybe longer if the sale drags on.
What's your email address? > It's martin dot hale at | outlook dot com.
How may I direct your call? > Accounts payable, please.
Which branch is closest to you? > I guess the one over by | the old movie theater.
Did the parcel arrive? > Well, a parcel did, but it wasn't mine.
What do you need help with? > I'm locked out of my account and it keeps | sending the code to my old phone.
What kind of cake were you thinking of? > Something lemony, with, like | fresh raspberries on top.
That class is full, I'm afraid. > Could you stick me on the waiting list then?
Good afternoon, how can we help? > Do you happen to carry | replacement filters for a Honeywell humidifier?
Are you the account holder? > No, it's my mum's, I'm | ringing on her behalf.
Where is the leak? > Under the kitchen sink, right at the back.
What's the reference number? > Okay, it's K, L, seven | nine, three, two.
Thanks for holding, what can I do for you? > I need a quote for moving a piano.
How would you rate the visit? > I'd say it was pretty | disappointing, to be honest with you.
When would you like to check in? > The twenty-first, for two nights | no, make that three.
Your prescription is ready. > Brilliant, I'll pop in after lunch.
What brings you to us today? > We're getting married in June and we still haven't | found anyone to do the flowers.
Which plan are you on? > I'm not sure, whichever one comes with | unlimited data.
Can you spell the surname? > B, R, O, U, G, H.
Hello, how can I help? > Hiya, I've chipped a tooth on, um | a bit of toffee, of all things.
Where are you right now? > On the shoulder of the interstate, just past | exit fifty-four.
Do you have insurance? > I do, through my husband's work.
There's a twenty pound fee for that. > Nobody mentioned that when I | signed up.
You're through to customer care. > Why is my order still showing as processing?
How old are the children? > The eldest is eleven and the twins are | seven next month.
What sort of property is it? > A two-bedroom terrace | with a small garden out the back.
Does that all sound correct? > Yep, that's all right.
What can we do for you today? > I'm trying to find out if | my passport photos are ready to pick up.
Which showing would you like? > The later one, as long as we can | all sit together.
Can I take a message? > Just tell him Denise called about the fence.
Please say what you need. > Uh, I want to put a hold on | my newspaper while we're away.
What does the screen say? > It says error, unable to | connect to the payment server.
When can you make the payment? > Not until I get paid on the fifteenth.
Morning, what can I do for you? > How much would it be for a cut and | half a head of highlights?
Do you recognise this transaction? > No, I've never even | been to Phoenix.
Any allergies we should know about? > Shellfish, and my wife can't have gluten.
Where should the driver leave it? > Round the side, behind the | water butt.
How can I be of help? > Can I renew my library books over the phone?
What's your annual income? > Before tax it's roughly | forty-eight thousand.
I've sent you a confirmation. > Great, it's just come through | thanks, bye now.
What seems to be the trouble? > The washer fills up fine but then it just | sits there humming.
Which floor are you on? > Third, and there's no lift, I'm afraid.
Hi, how can I help you? > Yes, hello, I'm calling about the | apartment you've got listed on Delancey Street.
Would you like to add breakfast? > Depends, how much extra is it?
Who referred you to us? > A woman I work with | she had her knee done there.
What's your postcode? > It's L S six | two Q T.
Thank you for calling, go ahead. > The power's out on our whole street.
Have you driven before? > A little, but only | around parking lots with my dad.
That part is out of stock. > Any idea when you'll be | getting more in?
Is this still a good time to talk? > Not really, I'm about to go into a meeting.
What are you ringing about today? > I've had a parking fine, even though | I'd paid on the app.
How often would you like the cleaner? > Every other week, ideally | on a Friday morning.
Do you want to keep the same number? > Oh, definitely, I've had it for twenty years.
How can I help this evening? > Our flight got cancelled, so we're going to need | somewhere to stay tonight.
What's wrong with the glasses? > Everything's kind of blurry when I look | down or off to the side.
I can offer you store credit. > I'd rather talk to a manager.
How many copies do you need? > Two hundred and fifty | double-sided, if you can.
What would you like to do? > Change the address on my, uh | my driver's license.
Sorry, could you repeat that? > I said the gate code doesn't work anymore.
When was it last serviced? > Gosh, not since | before we moved in.
Will that be everything? > I think so, oh, and | is there anywhere to park?
"""
ANSWERS = {
    "Which day would you like to come in?": "Monday Wednesday Saturday Tomorrow",
    "Shall I go ahead and book that?": "Yes No Sure Okay",
    "How many tickets do you need?": "Two Four Six Nine",
    "Which city are you flying from?": "Boston Manchester Denver Glasgow",
    "What's your first name?": "Hannah Marcus Priya George",
    "What colour would you like?": "Black Silver Green Navy",
    "Which department do you need?": "Billing Sales Returns Pharmacy",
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
    "Yes",
    "Got it",
    "Uh-huh",
    "All right",
    "Yep",
    "Oh, okay",
    "Right",
    "Yeah, yeah",
    "Okay",
    "Great",
    "Mm-hmm",
    "Makes sense",
    "Yeah",
    "Oh, right",
    "Uh-huh",
    "Of course",
    "Okay, good",
    "Lovely",
    "Fair enough",
    "Okay",
]
INTERRUPTIONS = [
    "Wait",
    "Hang on a second",
    "No, that's the wrong date",
    "Sorry, how much was that",
    "Stop",
    "Can I just speak to a person",
    "Actually, I've changed my mind",
    "No, no, no",
    "I've already tried that",
    "Could you slow down a bit",
    "Yeah, but that's not what I asked",
    "Excuse me",
    "That's my old address",
    "Hold on, let me grab a pen",
    "Okay, but what about the deposit",
    "Go back to the first option",
]
COUGHS = 20
