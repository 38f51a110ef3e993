import { ITranslator, nullTranslator } from '@jupyterlab/translation';

const DOMAIN = 'jupyter_gpu_lab';

export let trans = nullTranslator.load(DOMAIN);

/** Called once, before anything is shown. Lab reloads the page to change its language. */
export function setTranslator(translator: ITranslator): void {
  trans = translator.load(DOMAIN);
}
