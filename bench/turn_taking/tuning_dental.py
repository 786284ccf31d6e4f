"""Cases for tuning, from callers to a dentist. The texts and their labels are model-labelled."""

SENTENCES = """
What is your phone number? > My number is | five five five zero one four two.
What number can we reach you on? > You can reach me on | five five five zero one nine eight.
What is your phone number? > Five five five | zero one seven three.
Can I have your phone number? > It's four one five | five five five zero one two six.
What is the best number to call? > Two one two five five five | zero one six four.
And your mobile number? > Six one seven five five five | zero one three nine.
I'd like to book an appointment for | next Tuesday morning.
I was wondering if | you have anything on Friday.
I need to see the | dentist as soon as possible.
Could you move my | appointment to next week?
I have a toothache and, um | it's getting worse.
I called yesterday but, uh | nobody answered.
Who is calling? > My name is | Alex Morgan.
Where do you live? > The address is | twelve Station Road.
I can't come on Monday because | I have to work.
I got a letter about | an unpaid bill.
I'd like to | cancel my visit.
I think I need a | new filling.
Can you tell me | how much a cleaning costs?
Do you know whether | my insurance covers it?
Which day suits you? > Maybe Thursday or | Friday afternoon.
What time suits you? > Some time between two and | four would be good.
I'd like to book a cleaning | for my daughter.
I have an appointment tomorrow | that I need to change.
Which day suits you? > Let me think | Wednesday would be best.
When can you come? > Hold on | I can come at three.
The problem is that | my crown fell out.
The thing is | I lost my card.
I was hoping you could | send me a receipt.
My son has | a loose tooth.
What is your date of birth? > The third of | March nineteen eighty.
What is your email address? > It's alex at | example dot com.
I just wanted to ask | about your prices.
I'm calling to check | the time of my visit.
Is there any chance of | an earlier slot?
How long does it take to | get the results?
It hurts when I | drink something cold.
Last time they | told me to come back in June.
I need to change | my home address.
I would really like | a morning appointment.
Anything else? > Well, um | I also have a question about parking.
Anything else? > Yes, so | I need a copy of my records.
If it's not too late | I'd like to come today.
When I came in last week | I left my coat there.
I'm looking for a good | dentist for children.
Do you have an appointment with | the hygienist this week?
What time do you close today?
Do you take new patients?
I'd like to book a checkup.
I need to cancel my appointment.
Anything else? > No that's all thank you.
Does ten o'clock suit you? > Yes that would be great.
What is this charge for?
Who am I speaking to?
Which day suits you? > Next Monday at nine please.
Where does it hurt? > On the left side at the back.
Shall I book it? > Yes please book it.
Have you been here before? > I don't think so.
"""
ANSWERS = {
    "Shall I book it?": "Yes No Yeah Nope Sure Okay Please Correct Yep Right",
    "Which day suits you?": "Monday Tuesday Wednesday Thursday Friday Saturday Today Tomorrow",
    "How many people are coming?": "One Two Three Four Five Six Seven Eight Nine Ten Twelve Twenty",
    "What is it about?": "Billing Pain Cleaning Braces Checkup Insurance",
    "When in the day?": "Noon Morning Late Early",
}
# The voices spell out "mm-hm", so such sounds are given as phonemes.
BACKCHANNELS = (
    "[[ mˈhmː ]]", "[[ ˈmːhˈm ]]", "[[ ʌhˈʌ ]]", "[[ ˈʌhˈʌː ]]", "[[ hˈmː ]]", "[[ ˈmːː ]]", "Okay", "Okay",
    "Yeah", "Yeah", "Right", "Right", "I see", "Got it", "Sure", "Alright", "Yeah yeah", "Oh okay",
    "[[ ɐhˈɛm ]]", "[[ ɐhˈɛm ]]",
)  # fmt: skip
INTERRUPTIONS = ("Stop", "No", "Wait", "Hold on", "That's wrong", "Which building", "No thanks", "Excuse me")
COUGHS = 20
