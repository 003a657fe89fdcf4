import { readDigit } from "./digit.js";

readDigit().then(postMessage, (error) => postMessage(String(error)));
