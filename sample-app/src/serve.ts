import { behindGateway, startChain } from './stage/chain.js';

const { services, top, warehouse } = await startChain({
  health: 'up',
  relays: behindGateway({ propagation: { deadline: '3s' } }),
  logger: ['warn', 'error'],
});
const inventory = services.at(-2)!;

console.log(`
${services.map(({ name, url }) => `${name.padEnd(10)} ${url}`).join('\n')}

Each calls the next. Try, in another terminal:

  curl -i ${top.url}/stock          # through all five
  curl -X POST ${warehouse.url}/break     # the warehouse answers 503
  curl -i ${top.url}/stock          # 503, with retry-not-allowed
  curl ${inventory.url}/metrics           # inventory made three attempts
  curl ${top.url}/metrics           # the gateway made one
  curl -X POST ${warehouse.url}/hang      # /stock now ends in 504 within 3 s
  curl -X POST ${warehouse.url}/mend

Ctrl+C stops them.`);
