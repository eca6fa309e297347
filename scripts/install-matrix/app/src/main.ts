import './readme-example.js';
import './two-services.js';
import './routes.js';
import './providers.js';
import './telemetry.js';
import './microservice.js';
