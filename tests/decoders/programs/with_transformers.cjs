const { AutoModelForCausalLM, AutoTokenizer, env } = require("@huggingface/transformers");

async function main(folder, prompt) {
  env.allowRemoteModels = false;
  const tokenizer = await AutoTokenizer.from_pretrained(folder);
  const model = await AutoModelForCausalLM.from_pretrained(folder, { dtype: "q4" });
  const tokens = await model.generate({ ...tokenizer(prompt), max_length: 64, do_sample: false });
  console.log(JSON.stringify(tokens.tolist()[0].map(Number)));
}

main(...process.argv.slice(2));
