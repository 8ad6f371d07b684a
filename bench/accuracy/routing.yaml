# Made-up prompts, written and labelled by a language model. `examples` go into the rules, and `prompts` are sent.
examples:
  code:
  - Why does this function throw an exception?
  - Write a Python script that parses a CSV file.
  - How do I undo my last git commit?
  - Optimise this slow SQL query.
  - My Docker container will not start.
  - Add unit tests for this class.
  legal:
  - Is this clause in the contract enforceable?
  - Draft a non-disclosure agreement.
  - Can my landlord evict me without notice?
  - What does data protection law require of us?
  - Can I sue my employer for unfair dismissal?
  - Who owns the copyright in this work?
  health:
  - What are the side effects of this medicine?
  - I have had a headache and a fever for three days.
  - What do my blood test results mean?
  - How is diabetes treated?
  - My knee hurts when I climb stairs.
  - Should my child see a doctor about this rash?
  finance:
  - How much tax will I owe this year?
  - Should I invest in index funds or bonds?
  - Explain this balance sheet.
  - What interest rate can I get on a mortgage?
  - Help me to make a monthly budget.
  - Forecast our cash flow for the next quarter.
prompts:
  code:
  - "TypeError: cannot read properties of undefined (reading 'map')"
  - How can I merge two branches that have conflicts?
  - Write a bash script to rename all the files in a folder.
  - My Postgres query does a sequential scan although there is an index.
  - The pod keeps restarting with CrashLoopBackOff.
  - Mock the HTTP client in this pytest test.
  - What is the difference between a list and a tuple?
  - Refactor this Java method to use streams.
  - why is my rust borrow checker complaining here
  - Centre a div with CSS grid.
  - Implement binary search in Go.
  - I get a segmentation fault when I free this pointer.
  - Read an Excel sheet into a pandas dataframe.
  - Set up a CI pipeline that builds an image.
  - Write a regular expression that matches dates.
  legal:
  - Does this non-compete stop me from joining a rival?
  - My tenant has not paid for three months. What are my rights?
  - Do we need consent to store cookies under the GDPR?
  - Review the indemnity section of this agreement.
  - I was fired while on parental leave. Is that allowed?
  - Can I use this photo on my website without a licence?
  - How do I register a trademark?
  - What happens if someone dies without a will?
  - Write terms of service for a small online shop.
  - how long do i have to file a claim in small claims court
  - Who gets custody of the children after a divorce?
  - Is a verbal agreement binding?
  - We received a cease and desist letter.
  - What is the difference between a patent and a trade secret?
  - Can the police search my car without a warrant?
  health:
  - Can I take paracetamol and ibuprofen together?
  - I have a sore throat and a cough that will not go away.
  - My cholesterol came back at 240. Is that bad?
  - What are the first signs of a stroke?
  - My lower back aches after sitting all day.
  - The baby has red spots on her arms.
  - How long does it take to recover from hip surgery?
  - Is it normal to feel dizzy on antidepressants?
  - cant sleep and my heart is racing
  - Which vaccines do I need during pregnancy?
  - How does insulin work?
  - I twisted my ankle and it is swollen.
  - What is a healthy blood pressure at sixty?
  - Are migraines hereditary?
  - Do antibiotics help with a cold?
  finance:
  - Can I deduct my laptop as a business expense?
  - Is now a good time to buy shares?
  - What does EBITDA tell me about a company?
  - Should I refinance my home loan?
  - I spend more than I earn. Where do I start?
  - Build a revenue projection for a start-up.
  - How much should I save for retirement?
  - What is the difference between an ETF and a mutual fund?
  - best way to pay off credit card debt
  - How do I account for depreciation?
  - What does inflation do to my savings?
  - Calculate the net present value of this project.
  - When is VAT due on an invoice?
  - How can I improve my credit score?
  - Reconcile these bank statements with the ledger.
  default:
  - Write a poem about autumn.
  - What is the capital of Australia?
  - Give me a recipe for lentil soup.
  - Plan a weekend in Rome.
  - Who won the World Cup in 2014?
  - Translate "good morning" into Japanese.
  - Tell me a joke.
  - How far away is the moon?
  - Recommend a science fiction novel.
  - How do I repot an orchid?
  - hello
  - Why did the Roman Empire fall?
  - Which chords are in the key of G?
  - How do I teach my dog to sit?
  - Write a toast for my sister's wedding.
  - What should I wear to a job interview?
  - My bicycle chain keeps slipping.
  - Explain the offside rule.
  - Suggest a name for a bakery.
  - Thanks, that was helpful!
other languages:
  code:
  - Warum stürzt mein Programm beim Start ab?
  - Escribe una función que ordene una lista.
  - 如何撤销上一次提交？
  legal:
  - Darf mein Vermieter mir fristlos kündigen?
  - Ce contrat est-il valable sans signature ?
  - 这份合同有法律效力吗？
  health:
  - Ich habe seit Tagen Fieber und Husten.
  - Me duele mucho el estómago.
  - 这种药有什么副作用？
  finance:
  - Wie viel Steuern muss ich zahlen?
  - Faut-il investir en bourse ?
  - 房贷利率是多少？
