// Lets Node import the sources as they are: their imports leave out `.ts`, as the bundler expects.

import { registerHooks } from 'node:module';

registerHooks({
  resolve(specifier, context, next) {
    const isBare = specifier.startsWith('.') && !/\.\w+$/.test(specifier);
    return next(isBare ? `${specifier}.ts` : specifier, context);
  }
});
